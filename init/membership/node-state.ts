import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { sameBytes } from "../../lib/formats/protobuf.ts";
import type { Credentials } from "../../lib/pki/certificates.ts";
import { KEY_BYTES, keyPairFromSeed, nodeIdFor } from "../../lib/pki/identity.ts";
import { type NodeParameters, StoredNode } from "../../proto/generated/index.ts";
import { Mutex } from "../runtime/mutex.ts";
import { Value, type Watchable } from "../runtime/value.ts";
import { StateFile } from "../storage/state-file.ts";

const FORMAT_VERSION = 1;

/** Who this node is and what it last heard from its cluster. */
export type NodeState = StoredNode;

function fileIn(directory: string): StateFile<StoredNode> {
  return new StateFile(join(directory, "node"), StoredNode, FORMAT_VERSION);
}

/** Undefined only if no state was ever stored. Throws if it is damaged. */
export function loadNodeState(directory: string): Promise<NodeState | undefined> {
  return fileIn(directory).read();
}

/** Gives a blank node its keys, and stores them with its parameters. */
export async function createNodeState(directory: string, parameters: NodeParameters): Promise<NodeState> {
  const [nodeKey, joinKey, clusterUnlockKey] = [1, 2, 3].map(() => randomBytes(KEY_BYTES));
  const ownerPublicKey = parameters.bootstrap?.ownerPublicKey;
  const state = StoredNode.create({ nodeKey, joinKey, clusterUnlockKey, ownerPublicKey, parameters });
  await fileIn(directory).write(state);
  return state;
}

export function nodeIdOf(state: NodeState): string {
  return nodeIdFor(keyPairFromSeed(state.nodeKey).publicKey);
}

/** The join key's credentials, for calls that must work even if the node's certificate has expired or is refused. */
export function joinCredentials(state: NodeState): Credentials {
  return { keys: keyPairFromSeed(state.joinKey), certificate: state.joinCertificate, ...trustOf(state) };
}

/** The CA of the node's own certificate, and the other one that it accepts during a rotation. */
export function trustOf({ caCertificate, view }: NodeState): Pick<Credentials, "caCertificate" | "otherCas"> {
  const listed = view?.access?.caCertificates ?? [];
  // A list without the node's own CA is from before the node followed a rotation that it had missed.
  const isCurrent = listed.some((ca) => sameBytes(ca, caCertificate));
  return { caCertificate, otherCas: isCurrent ? listed.filter((ca) => !sameBytes(ca, caCertificate)) : [] };
}

/** The stored state as a watched value. A change is on disk before anyone sees it, so a reboot never goes back. */
export class NodeStateStore {
  readonly #file: StateFile<StoredNode>;
  readonly #value: Value<NodeState>;
  readonly #writing = new Mutex();

  constructor(directory: string, state: NodeState) {
    this.#file = fileIn(directory);
    this.#value = new Value(state);
  }

  get current(): Watchable<NodeState> {
    return this.#value;
  }

  /** Passes a copy of the state to `change`, and stores the copy if it was changed. */
  update(change: (state: NodeState) => void): Promise<void> {
    return this.#writing.run(async () => {
      const before = StoredNode.encode(this.#value.get());
      const state = StoredNode.decode(before);
      change(state);
      if (StoredNode.encode(state).equals(before)) return;
      await this.#file.write(state);
      this.#value.set(state);
    });
  }
}
