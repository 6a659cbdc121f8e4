import { sameBytes } from "../../../lib/formats/protobuf.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import { type DiskRecord, TpmMode } from "../../../proto/generated/index.ts";
import type { Scope } from "../../runtime/scope.ts";
import { type Binding, BOUND_HANDLE, sealBound, unsealBound } from "./bound-secret.ts";
import { unsealJoinKey } from "./disk-keys.ts";
import type { Luks } from "./luks.ts";
import type { MeasuredBoot } from "./measured-boot.ts";
import { type Tpm, UNBOUND_HANDLE } from "./tpm.ts";

const NONE = new Uint8Array();

/** What the disk's record says of where the machine secret is. */
export type Whereabouts = Pick<DiskRecord, "machineSecret" | "boundFirmwareKeys">;

export interface Unsealed {
  readonly secret: Uint8Array;
  readonly joinKey: Uint8Array;
}

export const isBound = ({ boundFirmwareKeys }: Whereabouts): boolean => boundFirmwareKeys.length > 0;

/** Keeps a volume's machine secret in the best place there is: bound to Secure Boot, in the TPM, or on the disk. */
export class SecretStore {
  readonly #luks: Luks;
  readonly #tpm: Tpm;
  readonly #boot: MeasuredBoot | undefined;
  /** The TPM's handle that is known to hold the secret. The record may be a power cut behind. */
  #handle: string | undefined;

  constructor(luks: Luks, tpm: Tpm, boot: MeasuredBoot | undefined) {
    this.#luks = luks;
    this.#tpm = tpm;
    this.#boot = boot;
  }

  /** Whether a secret may be bound in this boot, for which the volume must exist. */
  get mayBind(): boolean {
    return this.#boot?.enforced === true;
  }

  /** Resolves to why the secret cannot be had, if it cannot. */
  async fetch(scope: Scope, record: DiskRecord): Promise<Unsealed | string> {
    const opening = (secret: Uint8Array): Unsealed | undefined => {
      const joinKey = unsealJoinKey(secret, record.sealedJoinKey);
      return joinKey && { secret, joinKey };
    };
    if (record.machineSecret.length > 0) return opening(record.machineSecret) ?? this.#whyLost(scope, record);
    if (!this.#tpm.isPresent()) return "its key is in a TPM, and this machine has none";
    for (const handle of isBound(record) ? [BOUND_HANDLE, UNBOUND_HANDLE] : [UNBOUND_HANDLE, BOUND_HANDLE]) {
      const secret = await this.#unseal(scope, handle).catch((error: unknown) => scope.log.debug(messageOf(error)));
      const unsealed = secret && opening(secret);
      if (!unsealed) continue;
      this.#handle = handle;
      return unsealed;
    }
    return this.#whyLost(scope, record);
  }

  /** Whether a secret that is at hand should be stored again, because it has a better place or the record is behind. */
  isMisplaced(record: Whereabouts, mode: TpmMode): boolean {
    if (record.machineSecret.length > 0) return mode === TpmMode.TPM_MODE_REQUIRED && this.#tpm.isPresent();
    if (this.#handle === BOUND_HANDLE) return !isBound(record);
    return isBound(record) || (this.mayBind && !this.#boot?.obstacle);
  }

  /** Puts the secret into the TPM if the mode and the machine allow. `isNew` says that the TPM has never held it. */
  async deposit(scope: Scope, mode: TpmMode, secret: Uint8Array, isNew: boolean): Promise<Whereabouts> {
    const [required, onDisk] = [mode === TpmMode.TPM_MODE_REQUIRED, { machineSecret: secret, boundFirmwareKeys: NONE }];
    if (isNew) this.#handle = undefined;
    // A secret that the TPM holds must not end up on the disk because a later command has failed.
    if (this.#handle) return { machineSecret: NONE, boundFirmwareKeys: await this.#seal(scope, secret) };
    if (mode === TpmMode.TPM_MODE_DISABLED || (!required && !this.#tpm.isPresent())) return onDisk;
    try {
      return { machineSecret: NONE, boundFirmwareKeys: await this.#seal(scope, secret) };
    } catch (error) {
      scope.signal.throwIfAborted();
      const cause = this.#tpm.isPresent() ? `the TPM fails (${messageOf(error)})` : "this machine has no TPM 2.0";
      if (required) throw new Error(`tpm_mode is required, and ${cause}`);
      scope.log.warn(`${cause}, so the machine secret is kept on the disk`);
      return onDisk;
    }
  }

  async forget(scope: Scope): Promise<void> {
    for (const handle of [UNBOUND_HANDLE, BOUND_HANDLE]) await this.#tpm.forget(scope, handle);
  }

  /** Returns PCR 7 if the secret is bound. A handle that holds the only copy is never written again. */
  async #seal(scope: Scope, secret: Uint8Array): Promise<Uint8Array> {
    const binding = this.mayBind && (await this.#binding(scope));
    if (!binding || this.#boot?.obstacle) {
      if (!this.#handle) await this.#tpm.seal(scope, secret);
      this.#handle = UNBOUND_HANDLE;
      return NONE;
    }
    if (this.#handle !== BOUND_HANDLE) await sealBound(scope, this.#tpm, secret, binding);
    this.#handle = BOUND_HANDLE;
    await this.#tpm.forget(scope, UNBOUND_HANDLE);
    return binding.evidence.pcrs.firmwareKeys;
  }

  async #unseal(scope: Scope, handle: string): Promise<Uint8Array | undefined> {
    if (handle === UNBOUND_HANDLE) return this.#tpm.unseal(scope);
    const binding = await this.#binding(scope);
    return binding?.evidence.argumentsSignature && unsealBound(scope, this.#tpm, binding);
  }

  async #binding(scope: Scope): Promise<Binding | undefined> {
    const evidence = await this.#boot?.evidence(scope);
    return evidence && { evidence, volumeId: await this.#luks.volumeId(scope) };
  }

  async #whyLost(scope: Scope, record: Whereabouts): Promise<string> {
    const gone = "the TPM does not give its key: the TPM was cleared, or the disk was moved";
    if (!isBound(record) || !this.#boot) return gone;
    const evidence = await this.#boot.evidence(scope).catch(() => undefined);
    const hasChanged = evidence && !sameBytes(evidence.pcrs.firmwareKeys, record.boundFirmwareKeys);
    const cause = this.#boot.obstacle ?? (hasChanged && "the firmware's Secure Boot keys have changed");
    return cause ? `its key is bound to Secure Boot, and ${cause}` : gone;
  }
}
