// A member's part in a rotation of the peers' CA. The new CAs come in its role's data and not through etcd, so they
// also reach a member that was away, and that the others no longer accept.
import { X509Certificate } from "node:crypto";
import { changes, type Scope, Value, type Watchable } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { ConsensusRole, type StoredMember } from "cairn-os/plugin/messages";
import { fingerprint, isSignedBy } from "cairn-os/plugin/pki";
import { CONSENSUS_ROLE, PEER_CA_KEY } from "./api.ts";
import type { Handle } from "./handle.ts";
import type { MemberState } from "./member-state.ts";
import { peerCas, trustDigest } from "./peer-authority.ts";

export function givenRole(node: PrivilegedNode): ConsensusRole | undefined {
  const data = node.facts.get()?.roles.get(CONSENSUS_ROLE);
  return data && ConsensusRole.decode(data);
}

/** etcd reads its own certificate for each connection, but the CAs that it accepts only at its start. */
export const acceptedBy = (role: ConsensusRole): string => peerCas(role).map(fingerprint).sort().join();

/** Changes `role` in place if `given` is later. */
export function adoptTrust(role: ConsensusRole, given: ConsensusRole | undefined): void {
  if (given?.incarnation !== role.incarnation || given.epoch !== role.epoch) return;
  if (given.generation <= role.generation) return;
  const { caCertificate, otherCaCertificate, generation } = given;
  const isKept = isSignedBy(new X509Certificate(role.peerCertificate), new X509Certificate(caCertificate));
  Object.assign(role, { caCertificate, otherCaCertificate, generation });
  if (!isKept) role.peerCertificate = given.peerCertificate;
}

export interface TrustParts {
  readonly node: PrivilegedNode;
  readonly handle: Handle;
  readonly state: MemberState;
  readonly member: StoredMember;
  /** `acceptedBy` the role that the running etcd was started with. */
  readonly accepted: Watchable<string | undefined>;
  restartEtcd(): Promise<void>;
}

export async function followTrust(scope: Scope, parts: TrustParts): Promise<void> {
  const { node, handle, state, member, accepted } = parts;
  const { role } = member;
  if (!role) return scope.done();
  const proof = new Value<string | undefined>(undefined);
  node.reports.addKeyProof(scope, PEER_CA_KEY, proof);
  const isRunning = (): boolean => handle.status.get().state === "running";
  let stored = 0;
  scope.healthy();
  for await (const _ of changes(scope.signal, node.facts, accepted, handle.status)) {
    if (accepted.get() === undefined) continue;
    adoptTrust(role, givenRole(node));
    if (role.generation > stored) {
      await state.save(member);
      await state.render(role, node.keys);
      stored = role.generation;
    }
    if (accepted.get() !== acceptedBy(role)) {
      await handle.inTurn(scope.signal, async () => {
        scope.log.info("restarting etcd with the CAs of a rotation");
        await handle.prepareRestart();
        await parts.restartEtcd();
        // A member that was away may need a later step's CAs before it can join.
        const isOver = (): boolean => isRunning() || (givenRole(node)?.generation ?? 0) > role.generation;
        for await (const _ of changes(scope.signal, handle.status, node.facts)) if (isOver()) break;
      });
    }
    if (isRunning() && accepted.get() === acceptedBy(role)) proof.set(trustDigest(role));
  }
}
