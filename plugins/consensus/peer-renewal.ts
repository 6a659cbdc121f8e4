import { X509Certificate } from "node:crypto";
import { type Scope, sleep } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import type { StoredMember } from "cairn-os/plugin/messages";
import { expiryMs, isDue, keyPairFromSeed, lookEveryMs, nodeLifetimeMs, publicKeyOf } from "cairn-os/plugin/pki";
import { sameBytes } from "cairn-os/plugin/rpc";
import type { MemberState } from "./member-state.ts";
import { renewedPeer } from "./peer-authority.ts";

/**
 * Renews a member's peer certificate. The member signs it itself, because after a long outage there is no quorum to ask
 * until the members have certificates. The CA's key is in etcd's data on the same disk in any case.
 */
export class PeerRenewal {
  readonly #node: PrivilegedNode;
  readonly #state: MemberState;
  readonly #member: StoredMember;

  constructor(node: PrivilegedNode, state: MemberState, member: StoredMember) {
    this.#node = node;
    this.#state = state;
    this.#member = member;
  }

  get #lifetimeMs(): number {
    return nodeLifetimeMs(this.#node.view.get()?.configuration);
  }

  /** etcd need not restart: it reads the certificate anew for each connection, and keeps its open connections. */
  async renewIfDue({ log }: Scope): Promise<void> {
    const { role, renewalKey } = this.#member;
    if (!role || renewalKey.length === 0) return;
    if (!isDue(expiryMs(role.peerCertificate) - Date.now(), this.#lifetimeMs)) {
      return this.#state.repeatFailedSave(this.#member);
    }
    // In a rotation, the new CA's key and its certificate reach the member by different ways.
    const caKey = publicKeyOf(new X509Certificate(role.caCertificate));
    if (!caKey || !sameBytes(caKey, keyPairFromSeed(renewalKey).publicKey)) return;
    const { generation } = role;
    const expires = new Date(Date.now() + this.#lifetimeMs);
    const certificate = await renewedPeer(role, renewalKey, this.#node.keys.publicKey, expires);
    await this.#state.renderCertificate(certificate);
    // A rotation has come between, whose certificate must stay.
    if (role.generation !== generation) return this.#state.renderCertificate(role.peerCertificate);
    role.peerCertificate = certificate;
    await this.#state.save(this.#member);
    log.info("the peer certificate is valid until %s", expires.toISOString());
  }

  async run(scope: Scope): Promise<never> {
    scope.healthy();
    for (; ; await this.renewIfDue(scope)) await sleep(scope.signal, lookEveryMs(this.#lifetimeMs));
  }
}
