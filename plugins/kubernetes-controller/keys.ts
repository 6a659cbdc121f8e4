// A controller's part in a rotation. Its programs read most keys only at their start, so the controllers restart in turn.
import { changes, type Scope, sleep, Value, type Watchable } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import type { Consensus } from "../consensus/api.ts";
import type { Pki } from "../kubernetes-cluster/api.ts";
import { KEY_PROOFS } from "../kubernetes-names/api.ts";

/** The next controller waits this long, so that clients which the restart has cut off are watching again by then. */
const SETTLE_MS = 3000;

/** Which keys each of the controller's programs has. */
export class ControllerKeys {
  /** The API server restarts when this changes. */
  readonly wanted: Value<Pki>;
  /** Those in the controller's files. The other programs restart when this changes. */
  readonly written: Value<Pki>;
  /** By a program's name: the digest of the keys with which it has become ready. */
  readonly #ready = new Value<Readonly<Record<string, string>>>({});
  readonly #stored: Watchable<Pki>;

  constructor(stored: Watchable<Pki>) {
    const same = (a: Pki, b: Pki): boolean => a.digest === b.digest;
    this.#stored = stored;
    this.wanted = new Value(stored.get(), same);
    this.written = new Value(stored.get(), same);
  }

  isReady(program: string, digest: string): void {
    if (this.#ready.get()[program] !== digest) this.#ready.update((all) => ({ ...all, [program]: digest }));
  }

  /** A runnable. `programs` are the names of all that call `isReady`. */
  async follow(scope: Scope, node: PrivilegedNode, consensus: Consensus, programs: readonly string[]): Promise<void> {
    const proof = new Value<string | undefined>(undefined);
    const allHave = (digest: string): boolean => programs.every((name) => this.#ready.get()[name] === digest);
    node.reports.addKeyProof(scope, KEY_PROOFS.controller, proof);
    scope.healthy();
    for await (const _ of changes(scope.signal, this.#stored, this.#ready)) {
      const isBehind = (): boolean => this.#stored.get().digest !== this.wanted.get().digest;
      const restart = async (): Promise<void> => {
        scope.log.info("restarting with the keys of a rotation");
        this.wanted.set(this.#stored.get());
        for await (const _ of changes(scope.signal, this.#stored, this.#ready)) {
          if (isBehind() || allHave(this.wanted.get().digest)) break;
        }
        if (!isBehind()) await sleep(scope.signal, SETTLE_MS);
      };
      if (isBehind()) await (this.#writesUnreadably() ? restart() : consensus.inTurn(scope.signal, restart));
      if (allHave(this.wanted.get().digest)) proof.set(this.wanted.get().digest);
    }
  }

  /** A controller that a rotation went on without must not wait for a turn while it encrypts with a dropped key. */
  #writesUnreadably(): boolean {
    const [own] = this.wanted.get().encryptionKeys;
    return !this.#stored.get().encryptionKeys.some((key) => own && Buffer.compare(key, own) === 0);
  }
}
