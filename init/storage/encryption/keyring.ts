import { randomBytes } from "node:crypto";
import { type Init, sameBytes, sameMessage } from "../../../lib/formats/protobuf.ts";
import { KEY_BYTES } from "../../../lib/pki/identity.ts";
import { newRecoveryKey } from "../../../lib/pki/recovery-key.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import {
  DiskRecord,
  KeySlot,
  type KeySlotKind,
  LockedNode,
  type StorageSecurity,
  type TpmMode,
} from "../../../proto/generated/index.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Scope } from "../../runtime/scope.ts";
import { Value, type Watchable } from "../../runtime/value.ts";
import { clusterSlotKey, localSlotKey, sealJoinKey } from "./disk-keys.ts";
import { CLUSTER, LOCAL, nextStep, RECOVERY, type Situation, type Step } from "./key-slots.ts";
import { type Luks, type SlotKey, VOLUME_KEY_BYTES } from "./luks.ts";
import type { Header } from "./luks-header.ts";
import type { MeasuredBoot } from "./measured-boot.ts";
import { isBound, SecretStore, type Unsealed } from "./secret-store.ts";
import type { Tpm } from "./tpm.ts";

const NONE = new Uint8Array();

/** The keys that the node's disk should have. */
export interface DesiredKeys {
  readonly node: Init<LockedNode>;
  readonly joinKey: Uint8Array;
  readonly tpmMode: TpmMode;
  /** Whether the disk is to open without the cluster. */
  readonly local: boolean;
  readonly expelled: boolean;
  /** The key as the cluster released it, which proves that the cluster has it. */
  readonly clusterUnlockKey: Uint8Array | undefined;
}

/** The keys of an encrypted data partition: opens it, and changes its slots. */
export class Keyring {
  readonly #luks: Luks;
  readonly #store: SecretStore;
  readonly #header: Value<Header>;
  readonly #opened = new Value(false);
  readonly #mutex = new Mutex();
  #unsealed: Unsealed | undefined;
  #opener: SlotKey | undefined;
  /** The keys that this boot has given to slots, by their numbers. The opener may have been erased for them. */
  readonly #added = new Map<number, Uint8Array>();
  #volumeKey: Uint8Array | undefined;
  #recoveryWasUsed = false;
  #destroyed = false;

  constructor(luks: Luks, tpm: Tpm, header: Header, boot?: MeasuredBoot) {
    this.#luks = luks;
    this.#store = new SecretStore(luks, tpm, boot);
    this.#header = new Value(header);
  }

  /** Encrypts a device, with a local slot, and opens it. */
  static async create(
    scope: Scope,
    luks: Luks,
    tpm: Tpm,
    mode: TpmMode,
    node: Init<LockedNode>,
    boot?: MeasuredBoot,
  ): Promise<Keyring> {
    const [secret, salt, volumeKey] = [randomBytes(KEY_BYTES), randomBytes(KEY_BYTES), randomBytes(VOLUME_KEY_BYTES)];
    const slot = { number: 0, key: localSlotKey(secret, salt) };
    const keyring = new Keyring(luks, tpm, { present: [], record: DiskRecord.create() }, boot);
    const formatting = luks.format(scope, volumeKey, slot);
    if (keyring.#store.mayBind) await formatting;
    const [whereabouts] = await Promise.all([keyring.#store.deposit(scope, mode, secret, true), formatting]);
    const slots = [{ number: slot.number, kind: LOCAL, salt }];
    const record = DiskRecord.create({ ...whereabouts, sealedJoinKey: sealJoinKey(secret, NONE), slots, node });
    await luks.writeRecord(scope, record);
    keyring.#header.set({ present: [slot.number], record });
    keyring.#unsealed = { secret, joinKey: NONE };
    keyring.#volumeKey = volumeKey;
    if (!(await keyring.openLocally(scope))) throw new Error(`${luks.device} does not open with the key it was given`);
    return keyring;
  }

  get header(): Watchable<Header> {
    return this.#header;
  }

  get opened(): Watchable<boolean> {
    return this.#opened;
  }

  get node(): LockedNode {
    return this.#header.get().record.node ?? LockedNode.create();
  }

  /** Undefined until the machine secret is unsealed. */
  get joinKey(): Uint8Array | undefined {
    return this.#unsealed?.joinKey;
  }

  /** Whether the machine secret is bound to Secure Boot. */
  get isBound(): boolean {
    return isBound(this.#header.get().record);
  }

  slot(wanted: KeySlotKind): KeySlot | undefined {
    const { present, record } = this.#header.get();
    return record.slots.find(({ kind, number }) => kind === wanted && present.includes(number));
  }

  security(): StorageSecurity {
    const sealedInTpm = this.#header.get().record.machineSecret.length === 0;
    return { encrypted: true, sealedInTpm, keySlots: [LOCAL, CLUSTER, RECOVERY].filter((kind) => this.slot(kind)) };
  }

  /** Fetches the machine secret. Resolves to why it cannot be had, if it cannot. */
  unseal(scope: Scope): Promise<string | undefined> {
    return this.#mutex.run(async () => {
      if (this.#unsealed) return undefined;
      const fetched = await this.#store.fetch(scope, this.#header.get().record);
      if (typeof fetched === "string") return fetched;
      this.#unsealed = fetched;
      return undefined;
    });
  }

  /** Like the two below, resolves to whether the partition is open. */
  openLocally(scope: Scope): Promise<boolean> {
    return this.#open(scope, LOCAL, ({ salt }) => this.#unsealed && localSlotKey(this.#unsealed.secret, salt));
  }

  openWithCluster(scope: Scope, key: Uint8Array): Promise<boolean> {
    return this.#open(scope, CLUSTER, ({ salt }) => this.#unsealed && clusterSlotKey(this.#unsealed.secret, key, salt));
  }

  openWithRecoveryKey(scope: Scope, key: Uint8Array): Promise<boolean> {
    return this.#open(scope, RECOVERY, () => key);
  }

  /** Extends the open content to the end of a partition that has grown. */
  grow(scope: Scope): Promise<void> {
    return this.#mutex.run(async () => {
      const known = [...[...this.#added].map(([number, key]) => ({ number, key })), this.#opener ?? []].flat();
      const slot = known.find(({ number }) => this.#header.get().present.includes(number));
      if (!slot) throw new Error("no key of the disk is at hand, so it grows at the next boot");
      await this.#luks.grow(scope, slot.key);
    });
  }

  /** Takes one step towards the desired keys, which are read once the mutex is held. Resolves to the step, if any. */
  advance(scope: Scope, desired: () => DesiredKeys): Promise<Step | undefined> {
    return this.#mutex.run(async () => {
      const now = desired();
      const step = this.#destroyed ? undefined : nextStep(this.#situation(now));
      if (step) await this.#take(scope, step, now).finally(() => this.#reread());
      return step;
    });
  }

  /** Resolves, once no step is under way, to whether the disk opens without the cluster. */
  hasLocalSlot(): Promise<boolean> {
    return this.#mutex.run(async () => this.slot(LOCAL) !== undefined);
  }

  /** After this only the recovery key opens the partition. It stays open if it is. */
  decommission(scope: Scope): Promise<void> {
    return this.#mutex.run(() => this.#decommission(scope).finally(() => this.#reread()));
  }

  /** After this nothing opens the partition again. It stays open if it is. */
  destroy(scope: Scope): Promise<void> {
    return this.#mutex.run(async () => {
      this.#destroyed = true;
      await this.#luks.eraseAllSlots(scope).finally(() => this.#reread());
      await this.#forgetSecret(scope);
    });
  }

  #open(scope: Scope, kind: KeySlotKind, keyOf: (slot: KeySlot) => Uint8Array | undefined): Promise<boolean> {
    return this.#mutex.run(async () => {
      const slot = this.slot(kind);
      const key = slot && keyOf(slot);
      if (!this.#opener && key && (await this.#luks.open(scope, { number: slot.number, key }))) {
        this.#opener = { number: slot.number, key };
        this.#recoveryWasUsed = kind === RECOVERY;
        this.#opened.set(true);
      }
      return this.#opened.get();
    });
  }

  #situation({ node, joinKey, tpmMode, local, expelled, clusterUnlockKey }: DesiredKeys): Situation {
    const { present, record } = this.#header.get();
    const exposed = this.#store.isMisplaced(record, tpmMode);
    return {
      present,
      recorded: record.slots,
      secret: this.#unsealed ? (exposed ? "exposed" : "kept") : "lost",
      recordIsCurrent:
        sameMessage(LockedNode, this.#nodeWith(node), this.node) && sameBytes(joinKey, this.joinKey ?? NONE),
      wantsLocal: local,
      expelled,
      knowsOwner: Boolean(node.ownerPublicKey?.length),
      recoveryIsStale:
        this.#recoveryWasUsed ||
        !sameBytes(this.slot(RECOVERY)?.recovery?.ownerPublicKey ?? NONE, node.ownerPublicKey ?? NONE),
      hasClusterKey: clusterUnlockKey !== undefined,
    };
  }

  async #take(scope: Scope, step: Step, desired: DesiredKeys): Promise<void> {
    if (step.action === "decommission") return this.#decommission(scope);
    if (step.action === "record") return this.#record(scope, desired);
    // The volume key is fetched before any slot is erased, since that slot may be the only one whose key is known.
    this.#volumeKey ??= this.#opener && (await this.#luks.volumeKey(scope, this.#opener));
    if (!this.#volumeKey) throw new Error("the keys of a locked disk cannot be changed");
    if (step.action === "erase") return this.#luks.eraseSlot(scope, step.number);
    if (step.action === "seal") return this.#seal(scope, desired);

    const { kind, number } = step;
    const { key, ...details } = await this.#newKey(kind, desired);
    await this.#luks.addSlot(scope, this.#volumeKey, { number, key });
    this.#added.set(number, key);
    await this.#record(scope, desired, (record) => {
      record.slots = [
        ...record.slots.filter((slot) => slot.kind !== kind),
        KeySlot.create({ kind, number, ...details }),
      ];
    });
    if (kind === RECOVERY) this.#recoveryWasUsed = false;
  }

  async #newKey(
    kind: KeySlotKind,
    { node, clusterUnlockKey }: DesiredKeys,
  ): Promise<{ key: Uint8Array } & Init<KeySlot>> {
    if (kind === RECOVERY) {
      const { key, challenge } = await newRecoveryKey(node.id ?? "", node.ownerPublicKey ?? NONE);
      return { key, recovery: challenge };
    }
    const [secret, salt] = [this.#unsealed?.secret, randomBytes(KEY_BYTES)];
    if (secret && kind === LOCAL) return { key: localSlotKey(secret, salt), salt };
    if (secret && clusterUnlockKey) return { key: clusterSlotKey(secret, clusterUnlockKey, salt), salt };
    throw new Error("a part of the key is missing");
  }

  async #seal(scope: Scope, desired: DesiredKeys): Promise<void> {
    const secret = this.#unsealed?.secret ?? randomBytes(KEY_BYTES);
    const whereabouts = await this.#store.deposit(scope, desired.tpmMode, secret, !this.#unsealed);
    const change = (record: DiskRecord): void => {
      Object.assign(record, whereabouts);
      if (!this.#unsealed) record.slots = record.slots.filter(({ kind }) => kind !== LOCAL && kind !== CLUSTER);
    };
    await this.#record(scope, desired, change, secret);
  }

  async #record(
    scope: Scope,
    { node, joinKey, expelled }: DesiredKeys,
    change?: (record: DiskRecord) => void,
    secret = this.#unsealed?.secret,
  ): Promise<void> {
    const { present, record: before } = this.#header.get();
    const record = DiskRecord.create(before);
    record.slots = record.slots.filter(({ number }) => present.includes(number));
    record.node = this.#nodeWith(node);
    record.decommissioned &&= expelled;
    if (secret) record.sealedJoinKey = sealJoinKey(secret, joinKey);
    change?.(record);
    await this.#luks.writeRecord(scope, record);
    this.#unsealed = secret && { secret, joinKey };
  }

  /** Keeps the fields that this version does not know. */
  #nodeWith(node: Init<LockedNode>): LockedNode {
    return Object.assign(LockedNode.create(this.node), node);
  }

  /** The record comes first, so that a boot after a power cut finishes the work. */
  async #decommission(scope: Scope): Promise<void> {
    const { present, record } = this.#header.get();
    await this.#luks.writeRecord(scope, Object.assign(DiskRecord.create(record), { decommissioned: true }));
    await this.#forgetSecret(scope);
    for (const number of present) if (number !== this.slot(RECOVERY)?.number) await this.#luks.eraseSlot(scope, number);
  }

  async #forgetSecret(scope: Scope): Promise<void> {
    // A TPM that did not give this disk's secret may hold another's.
    if (!this.#unsealed || !this.security().sealedInTpm) return;
    await this.#store.forget(scope).catch((error: unknown) => scope.log.warn(messageOf(error)));
  }

  /** Reads the header again, because a step that failed may have stopped at any point. */
  async #reread(): Promise<void> {
    const header = await this.#luks.header();
    if (!header) throw new Error(`${this.#luks.device} has lost its LUKS2 header`);
    this.#header.set(header);
  }
}
