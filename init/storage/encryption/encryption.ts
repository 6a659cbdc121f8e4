// Encrypts the data partition with LUKS2. `keyring.ts` opens it and changes its keys, through `luks.ts` and
// `secret-store.ts`. `key-slots.ts` decides the next change to the keys, and `slot-keeper.ts` runs those changes.

import { existsSync } from "node:fs";
import { chooseProtection, type Protection, policyIn } from "../../../lib/cluster/storage-policy.ts";
import type { NodeParameters } from "../../../proto/generated/index.ts";
import type { Machine } from "../../machine/machine.ts";
import type { Scope } from "../../runtime/scope.ts";
import { nextChange } from "../../runtime/value.ts";
import { checkedParameters, lockedNodeFrom } from "./disk-record.ts";
import { CLUSTER, RECOVERY } from "./key-slots.ts";
import { Keyring } from "./keyring.ts";
import { Luks, MAPPED_DEVICE } from "./luks.ts";
import type { MeasuredBoot } from "./measured-boot.ts";
import { Tpm } from "./tpm.ts";

/** ext4 is loaded together with the cipher's modules, which spares the kernel a modprobe of its own. */
const MODULES = ["aesni-intel", "dm-crypt", "ext4"];
/** A TPM's driver may be a module that loads late, and a TPM may fail for a moment. */
const ASK_TPM_AGAIN_MS = 10_000;

/** How far the opening of an encrypted partition has come. The parameters are those that its header keeps. */
export type Unlocking = { readonly keyring: Keyring; readonly parameters: NodeParameters | undefined } & (
  | { readonly phase: "unlocking" }
  /** The node cannot open the partition alone. It needs its cluster or, if there is an obstacle, its owner. */
  | { readonly phase: "locked"; readonly obstacle: string | undefined }
);

/** Tries to open the partition without help. Returns the obstacle, if there is one that only the owner can overcome. */
async function tryAlone(scope: Scope, keyring: Keyring, modules: Promise<void>): Promise<string | undefined> {
  const { present, record } = keyring.header.get();
  if (record.decommissioned && present.some((number) => number !== keyring.slot(RECOVERY)?.number)) {
    await keyring.unseal(scope);
    await keyring.decommission(scope);
  }
  if (record.decommissioned || present.length === 0) {
    return `its keys were erased when it was decommissioned. "cairnctl node reset" wipes it for a new use; until then "node unlock --print-key" may give a key that reads the disk elsewhere`;
  }
  const [lost] = await Promise.all([keyring.unseal(scope), modules]);
  if (!lost && ((await keyring.openLocally(scope)) || keyring.slot(CLUSTER))) return undefined;
  const remedy = keyring.slot(RECOVERY)
    ? `To open it, run: cairnctl node unlock ${keyring.node.id}`
    : "It has no recovery key yet. To start anew, run: cairnctl node reset";
  return `${lost ?? "its keys were not renewed after it was last unlocked"}. ${remedy}`;
}

/** The layer between the data partition and its file system, on a machine that may encrypt it. */
export class Encryption {
  readonly #machine: Pick<Machine, "loadModules">;
  readonly #luks: Luks;
  readonly #tpm = new Tpm();
  readonly #boot: MeasuredBoot;
  #keyring: Keyring | undefined;

  constructor(machine: Pick<Machine, "loadModules">, device: string, boot: MeasuredBoot) {
    this.#boot = boot;
    this.#machine = machine;
    this.#luks = new Luks(device);
  }

  /** Undefined unless the partition has been found, or made, encrypted. */
  get keyring(): Keyring | undefined {
    return this.#keyring;
  }

  /** The device that holds the file system. */
  get content(): string {
    return this.#keyring ? MAPPED_DEVICE : this.#luks.device;
  }

  protectionFor(parameters: NodeParameters): Protection {
    return chooseProtection(policyIn(parameters), { encrypted: true, sealedInTpm: this.#tpm.isPresent() });
  }

  /** Encrypts a blank partition if the parameters allow. An earlier try may have left it open. */
  async prepare(scope: Scope, parameters: NodeParameters): Promise<void> {
    this.#keyring = undefined;
    if (existsSync(MAPPED_DEVICE)) await this.#luks.close(scope);
    if (!this.protectionFor(parameters).encrypted) return this.#luks.wipeHeader();
    await this.#machine.loadModules(scope, MODULES);
    const { tpmMode } = policyIn(parameters);
    this.#keyring = await Keyring.create(scope, this.#luks, this.#tpm, tpmMode, lockedNodeFrom(parameters), this.#boot);
  }

  /** Overwrites whatever keys the partition has, and the start of a plain file system. */
  wipe(): Promise<void> {
    return this.#luks.wipeHeader();
  }

  /** Resolves once `content` can be read, however long that takes. Others may open the keyring meanwhile. */
  async open(scope: Scope, report: (progress: Unlocking) => void): Promise<void> {
    if (this.#keyring?.opened.get()) return;
    const header = await this.#luks.header();
    if (!header) return;
    const keyring = new Keyring(this.#luks, this.#tpm, header, this.#boot);
    this.#keyring = keyring;
    const modules = this.#machine.loadModules(scope, MODULES);
    const parameters = this.#boot.credentials
      ? checkedParameters(keyring.node)
      : (keyring.node.parameters ?? undefined);
    report({ phase: "unlocking", keyring, parameters });
    for (;;) {
      const obstacle = await tryAlone(scope, keyring, modules);
      if (keyring.opened.get()) return;
      report({ phase: "locked", keyring, parameters, obstacle: obstacle && `the disk is locked: ${obstacle}` });
      await nextChange(scope.signal, [keyring.opened, keyring.header], ASK_TPM_AGAIN_MS);
      if (keyring.opened.get()) return report({ phase: "unlocking", keyring, parameters });
    }
  }
}
