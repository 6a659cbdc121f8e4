import type { Init } from "../../lib/formats/protobuf.ts";
import { nodeProfile, selfSign } from "../../lib/pki/authority.ts";
import { type Credentials, fromPem, isIssuedTo } from "../../lib/pki/certificates.ts";
import { keyPairFromSeed, nodeIdFor } from "../../lib/pki/identity.ts";
import type { Channel } from "../../lib/rpc/channel.ts";
import { connectionError } from "../../lib/rpc/failures.ts";
import { speakersIn } from "../../lib/rpc/statement.ts";
import { Code, failedWith, hasFault, RpcError } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import {
  type Attestation,
  ClusterView,
  type CommitNodeResponse,
  CuratorRpc,
  type NodeStatus,
  NodeState as RecordedState,
  type RegisterParameters,
} from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, type Watchable } from "../runtime/value.ts";
import type { Prover } from "./attestation/prover.ts";
import type { Founding } from "./founding.ts";
import { attestationOf } from "./join.ts";
import { askAny, findSuccessor, seedContacts } from "./leader/contacts.ts";
import { findStatement } from "./leader/statements.ts";
import type { NodeStateStore } from "./node-state.ts";

const CALL_DEADLINE_MS = 20_000;
const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 5000;
/** The pause is long because the list of pending nodes is bounded, but any number of machines may find it full. */
const FULL_LIST_PAUSE_MS = 60_000;

type Enrolment = Parameters<Founding["complete"]>[0];

/** One write stores the node's certificate, and erases the ticket or claim secret and the key that it deposited. */
async function enrol(store: NodeStateStore, { caCertificate, certificate, view }: Enrolment): Promise<void> {
  const joinKeys = keyPairFromSeed(store.current.get().joinKey);
  const joinCertificate = await selfSign(joinKeys, { commonName: "join" });
  await store.update((state) => {
    Object.assign(state, { caCertificate, certificate, joinCertificate, view: ClusterView.create(view) });
    state.clusterUnlockKey = new Uint8Array();
    if (state.parameters) Object.assign(state.parameters, { bootstrap: null, register: null });
  });
}

export function foundingOf(store: NodeStateStore): Founding | undefined {
  const { parameters, joinKey, clusterUnlockKey } = store.current.get();
  if (!parameters?.bootstrap) return undefined;
  return {
    parameters: parameters.bootstrap,
    joinPublicKey: keyPairFromSeed(joinKey).publicKey,
    clusterUnlockKey,
    complete: (enrolment) => enrol(store, enrolment),
  };
}

function explain(error: unknown): string {
  const cause = messageOf(error);
  if (!failedWith(error, Code.UNAVAILABLE)) return `the cluster refuses this node: ${cause}`;
  if (hasFault(error, "other-cluster")) {
    return `the server's certificate is not from the CA in register.ca_certificate (${cause})`;
  }
  return `cannot reach the cluster at register.endpoints (${cause})`;
}

/**
 * Registers, waits for approval and commits. Every step is repeatable, so after a power cut it simply starts over.
 * The node talks only to those that a statement puts in the control plane. A cluster of the first release makes none,
 * and nothing that it says is stored until it has proved itself with the node's certificate.
 */
export async function register(
  scope: Scope,
  store: NodeStateStore,
  { endpoints, ticket, caCertificate: caPem }: RegisterParameters,
  { status, prover }: { status: Watchable<NodeStatus>; prover: Prover | undefined },
): Promise<void> {
  const state = store.current.get();
  const keys = keyPairFromSeed(state.nodeKey);
  const joinPublicKey = keyPairFromSeed(state.joinKey).publicKey;
  const certificate = await selfSign(keys, nodeProfile(keys.publicKey));
  let credentials: Credentials = { keys, caCertificate: fromPem(caPem), certificate };
  const id = nodeIdFor(keys.publicKey);
  let speakers: readonly string[] | undefined;
  /** Registers and commits. Until the node is approved it returns what that waits for. */
  const apply = async (
    channel: Channel,
    signal: AbortSignal,
    attestation: Init<Attestation> | undefined,
  ): Promise<CommitNodeResponse | string> => {
    const options = { signal, timeoutMs: CALL_DEADLINE_MS };
    const { hostname, labels } = state.parameters ?? {};
    const request = { ticket, joinPublicKey, hostname, labels, status: status.get(), attestation };
    const answer = await channel.unary(CuratorRpc.registerNode, request, options);
    const keepAnswer = (): Promise<void> =>
      store.update((stored) => {
        stored.ownerPublicKey = answer.ownerPublicKey;
        if (stored.parameters && answer.hostname && answer.hostname !== id)
          stored.parameters.hostname = answer.hostname;
      });
    if (speakers) await keepAnswer();
    if (answer.state === RecordedState.NODE_STATE_NEW) return answer.waitingFor;
    const committed = await channel.unary(CuratorRpc.commitNode, { clusterUnlockKey: state.clusterUnlockKey }, options);
    if (!isIssuedTo(committed.certificate, credentials)) throw connectionError(channel.endpoint, "not-control-plane");
    await keepAnswer();
    return committed;
  };
  const attempt = async (): Promise<string | undefined> => {
    if (!speakers) {
      const statement = await findStatement(scope.signal, seedContacts(endpoints), { id, credentials }, () => true);
      speakers = statement && speakersIn(statement.directory);
    }
    const contacts = seedContacts(endpoints, speakers);
    const attestation = await attestationOf(scope, { contacts, credentials, prover });
    const committed = await askAny(scope.signal, contacts, credentials, (...call) => apply(...call, attestation));
    if (typeof committed === "string") {
      return `waiting for approval${committed && ` (${committed})`}: cairnctl node approve ${id}`;
    }
    const [{ certificate, directory }, { caCertificate }] = [committed, credentials];
    await enrol(store, { caCertificate, certificate, view: { directory, seeds: endpoints } });
    return undefined;
  };

  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(pause * 1.3, LONGEST_PAUSE_MS)) {
    const obstacle = !status.get().externalAddress
      ? "waiting for an address"
      : await attempt().catch(async (error: unknown) => {
          if (!(error instanceof RpcError)) throw error;
          // The control plane may have changed since its statement.
          if (error.code === Code.UNAVAILABLE) speakers = undefined;
          if (hasFault(error, "other-cluster")) {
            const successor = await findSuccessor(seedContacts(endpoints), credentials.caCertificate);
            if (successor) credentials = { ...credentials, caCertificate: successor };
          }
          if (error.code === Code.RESOURCE_EXHAUSTED) pause = Math.random() * FULL_LIST_PAUSE_MS;
          return explain(error);
        });
    if (obstacle === undefined) break;
    scope.problem(obstacle);
    await nextChange(scope.signal, [status], pause);
  }
  scope.log.info("enrolled");
  scope.healthy();
  scope.done();
}
