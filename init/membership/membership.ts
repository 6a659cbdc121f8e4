// Makes a node part of its cluster and keeps it so. The node enrols (`enrolment.ts`), finds and checks the leader
// (`leader/`), stores what the cluster tells it (`role-watch.ts`, `node-state.ts`), reports back (`reporting.ts`) and
// renews its certificate (`renewal.ts`). `attestation/` proves its TPM and its boot. `Membership` runs these parts.

import { isDeepStrictEqual } from "node:util";
import type { Credentials } from "../../lib/pki/certificates.ts";
import { type KeyPair, keyPairFromSeed, nodeIdFor } from "../../lib/pki/identity.ts";
import type { ClusterView, Leader, NodeReport, NodeStatus } from "../../proto/generated/index.ts";
import type { Roster } from "../api/admission.ts";
import type { ControlPlane } from "../api/control-plane.ts";
import type { Facts } from "../registry/reconciler.ts";
import type { Scope } from "../runtime/scope.ts";
import { derive, Notifier, until, Value, type Watchable, watch } from "../runtime/value.ts";
import type { Prover } from "./attestation/prover.ts";
import { register } from "./enrolment.ts";
import { factsOf, isExpelled } from "./facts.ts";
import { join } from "./join.ts";
import { awaitTurn } from "./leader/boot-turn.ts";
import { Connection } from "./leader/connection.ts";
import { contactsIn, isListedIn, LOOPBACK, spreadOf } from "./leader/contacts.ts";
import { resolveLeader } from "./leader/resolver.ts";
import { Verifier } from "./leader/verifier.ts";
import { joinCredentials, type NodeStateStore, trustOf } from "./node-state.ts";
import { keepCertified } from "./renewal.ts";
import { reportStatus, sendHeartbeats } from "./reporting.ts";
import { watchRoles } from "./role-watch.ts";

export interface MembershipInputs {
  readonly status: Watchable<NodeStatus>;
  readonly report: Watchable<NodeReport>;
  readonly prover: Prover | undefined;
  setHosts(entries: ReadonlyMap<string, string>): Promise<void>;
}

/** The node's membership of its cluster: its identity, what it has been told, and its connection to the leader. */
export class Membership {
  readonly id: string;
  readonly keys: KeyPair;
  readonly store: NodeStateStore;
  readonly connection: Connection;
  readonly view: Watchable<ClusterView | null>;
  readonly facts: Watchable<Facts | undefined>;
  readonly credentials: Watchable<Credentials | undefined>;
  /** Whom the API lets in. */
  readonly roster: Watchable<Roster>;
  readonly #verifier: Verifier;
  readonly #ledRoster = new Value<Roster | undefined>(undefined);
  readonly #controlPlane = new Value<ControlPlane | undefined>(undefined);
  readonly #unlockKey = new Value<Uint8Array | undefined>(undefined);
  readonly #localLeader = new Value<Leader | undefined>(undefined);

  constructor(signal: AbortSignal, store: NodeStateStore) {
    const state = store.current;
    this.store = store;
    this.keys = keyPairFromSeed(state.get().nodeKey);
    this.id = nodeIdFor(this.keys.publicKey);
    this.#verifier = new Verifier(signal, this.id, store);
    this.connection = new Connection(this.id, (channel, leader) => this.#verifier.checkLeader(channel, leader));
    this.view = derive(signal, [state], () => state.get().view);
    this.roster = derive(signal, [this.view, this.#ledRoster], () => this.#ledRoster.get() ?? this.view.get() ?? {});
    this.facts = derive(signal, [state], () => factsOf(this.id, state.get()), isDeepStrictEqual);
    const credentials = (): Credentials | undefined => {
      const { certificate } = state.get();
      return certificate.length > 0 ? { keys: this.keys, certificate, ...trustOf(state.get()) } : undefined;
    };
    this.credentials = derive(signal, [state], credentials, isDeepStrictEqual);
  }

  /** Set while this node runs a control plane, which is independent of whether it can reach a curator. */
  get controlPlane(): Watchable<ControlPlane | undefined> {
    return this.#controlPlane;
  }

  /** The cluster's part of the disk's key, once the cluster has released it in this boot. It is never stored. */
  get unlockKey(): Watchable<Uint8Array | undefined> {
    return this.#unlockKey;
  }

  /** Whether its directory has this node in the control plane, where it keeps a copy of the cluster's state. */
  get inControlPlane(): boolean {
    return isListedIn(this.view.get()?.directory, this.id);
  }

  announce({ signal }: Scope, controlPlane: ControlPlane): void {
    signal.throwIfAborted();
    const withdraw = (): void => {
      this.#controlPlane.set(undefined);
      this.#localLeader.set(undefined);
      this.#ledRoster.set(undefined);
    };
    signal.addEventListener("abort", withdraw, { once: true });
    this.#controlPlane.set(controlPlane);
    this.#localLeader.set(controlPlane.leader.get());
    controlPlane.leader.subscribe(signal, (leader) => this.#localLeader.set(leader));
    controlPlane.roster.subscribe(signal, (roster) => this.#ledRoster.set(roster));
  }

  /** A runnable that enrols the node if need be, then keeps it in touch with its cluster until it is decommissioned. */
  async run(scope: Scope, inputs: MembershipInputs): Promise<void> {
    const { store } = this;
    scope.run("hosts", (own) => this.#publishHosts(own, inputs));
    const parameters = store.current.get().parameters?.register;
    if (parameters) scope.run("register", (own) => register(own, store, parameters, inputs));
    await until(scope.signal, this.credentials, (credentials) => credentials);
    if (!isExpelled(store.current.get())) {
      const member = scope.run("curator", (own) => this.#stayInTouch(own, inputs));
      scope.healthy();
      await until(scope.signal, store.current, isExpelled);
      scope.log.warn("the control plane states that this node is decommissioned");
      await member.stop();
    }
    scope.problem("this node is no longer in its cluster; to use the machine again, run `cairnctl node reset`");
    scope.done();
  }

  async #stayInTouch(scope: Scope, { status, report, prover }: MembershipInputs): Promise<void> {
    const { id, connection, store, view } = this;
    const first = await until(scope.signal, this.credentials, (current) => current);
    const spreadMs = (): number => spreadOf(id, view.get());
    let firstLeader: Leader | undefined;
    if (spreadMs() > 0) {
      await until(scope.signal, status, ({ externalAddress }) => externalAddress !== "");
      const asker = { id, credentials: joinCredentials(store.current.get()) };
      firstLeader = await awaitTurn(scope, asker, view, (why) => scope.problem(why));
      // The resolver then asks nobody, unless this leader is slow to answer.
      if (firstLeader) connection.searchSpreadMs = spreadMs();
      scope.healthy();
    }
    const credentials = derive(scope.signal, [this.credentials], () => this.credentials.get() ?? first);
    const contacts = derive(scope.signal, [view], () => contactsIn(id, view.get()), isDeepStrictEqual);
    const epoch = derive(scope.signal, [view], () => view.get()?.directory?.epoch ?? 0);
    const inControlPlane = (): boolean => this.inControlPlane;
    const refusals = new Notifier();
    const onRefusal = (): void => refusals.notify();
    const otherCas = new Notifier();
    const localLeader = this.#localLeader;
    const refreshContacts = (signal: AbortSignal): Promise<unknown> => this.#verifier.refresh(signal);
    scope.run("resolver", (own) =>
      resolveLeader(own, connection, {
        credentials,
        localLeader,
        firstLeader,
        contacts,
        epoch,
        inControlPlane,
        onRefusal,
        onOtherCa: () => otherCas.notify(),
        refreshContacts,
      }),
    );
    scope.run("join", (own) =>
      join(own, id, store, { verifier: this.#verifier, prover }, contacts, refusals, this.#unlockKey),
    );
    const address = derive(scope.signal, [status], () => status.get().externalAddress);
    address.subscribe(scope.signal, () => connection.reconnect());
    scope.run("certificate", (own) => keepCertified(own, id, store, contacts, { refusals, otherCas }));
    scope.run("roles", (own) => watchRoles(own, id, connection, store, onRefusal));
    scope.run("status", (own) => reportStatus(own, id, connection, status, view));
    scope.run("heartbeat", (own) => sendHeartbeats(own, connection, report, spreadMs));
    scope.done();
  }

  /** Makes node IDs resolve, so that no program has to know a control-plane node by its address. */
  async #publishHosts(scope: Scope, { setHosts }: MembershipInputs): Promise<void> {
    const entries = (): Map<string, string> =>
      new Map(this.view.get()?.directory?.nodes.map(({ id, address }) => [id, address])).set(this.id, LOOPBACK);
    for await (const hosts of watch(scope.signal, derive(scope.signal, [this.view], entries, isDeepStrictEqual))) {
      await setHosts(hosts);
      scope.healthy();
    }
  }
}
