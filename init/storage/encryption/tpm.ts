import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type ExecuteOptions, execute, type Result } from "../../runtime/processes.ts";
import type { Scope } from "../../runtime/scope.ts";
import { withScratch } from "./scratch.ts";

/** The kernel makes this device only for a TPM 2.0. */
const DEVICE = "/dev/tpmrm0";
/**
 * The sealed object stays in the TPM, so that a boot runs one program rather than three, and a reset can destroy it.
 * The handle is fixed because a TPM has room for only a few objects: a machine that is installed again reuses it.
 */
export const UNBOUND_HANDLE = "0x8100ca12";
/** Without "noda", each power cut would count as a wrong password, and a few of them would lock the TPM. */
const FIXED = "fixedtpm|fixedparent|userwithauth|noda";
const PARENT = ["--key-algorithm=ecc256:aes128cfb", `--attributes=${FIXED}|sensitivedataorigin|restricted|decrypt`];

/** The machine's TPM. `seal` binds a secret to no measurement; `bound-secret.ts` binds one to Secure Boot. */
export class Tpm {
  isPresent(): boolean {
    return existsSync(DEVICE);
  }

  /** Replaces the secret that was there. */
  seal(scope: Scope, secret: Uint8Array): Promise<void> {
    return withScratch(async (directory) => {
      await this.store(scope, await this.createParent(scope, directory), UNBOUND_HANDLE, secret, [
        `--attributes=${FIXED}`,
      ]);
    });
  }

  /** Makes the key that sealed objects belong to. Gives the path of its context, a file in `directory`. */
  async createParent(scope: Scope, directory: string): Promise<string> {
    const parent = join(directory, "parent");
    await this.run(scope, ["createprimary", "--hierarchy=o", ...PARENT, `--key-context=${parent}`]);
    return parent;
  }

  /** Seals a secret with these options of `tpm2 create`, in place of what was at the handle. */
  async store(
    scope: Scope,
    parent: string,
    handle: string,
    secret: Uint8Array,
    options: readonly string[],
  ): Promise<void> {
    const sealed = join(dirname(parent), "sealed");
    const parts = [`--parent-context=${parent}`, `--public=${sealed}.public`, `--private=${sealed}.private`];
    await this.run(scope, ["create", ...parts, ...options, "--sealing-input=-"], { input: secret });
    await this.run(scope, ["load", ...parts, `--key-context=${sealed}`]);
    const persist = ["evictcontrol", "--hierarchy=o", `--object-context=${sealed}`, handle];
    if ((await this.run(scope, persist, { accept: [0, 1] })).code === 0) return;
    await this.forget(scope, handle);
    await this.run(scope, persist);
  }

  /** The secret passes through a file and not standard output, because an error may quote what a program printed. */
  unseal(scope: Scope): Promise<Buffer> {
    return withScratch(async (directory) => {
      const file = join(directory, "secret");
      await this.run(scope, ["unseal", `--object-context=${UNBOUND_HANDLE}`, `--output=${file}`]);
      return readFile(file);
    });
  }

  /** Destroys the object at a handle, if there is one. */
  async forget(scope: Scope, handle: string): Promise<void> {
    const { stdout } = await this.run(scope, ["getcap", "handles-persistent"]);
    if (stdout.toLowerCase().includes(handle))
      await this.run(scope, ["evictcontrol", "--hierarchy=o", `--object-context=${handle}`]);
  }

  run(scope: Scope, args: readonly string[], options: ExecuteOptions = {}): Promise<Result> {
    return execute(scope, "tpm2", args, {
      ...options,
      env: { TPM2TOOLS_TCTI: `device:${DEVICE}`, TSS2_LOG: "all+none" },
    });
  }
}
