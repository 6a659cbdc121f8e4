import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import type { Machine } from "../../machine/machine.ts";
import type { MeasuredBoot } from "../../storage/encryption/measured-boot.ts";
import { Tpm } from "../../storage/encryption/tpm.ts";
import { Prover } from "./prover.ts";

const SECURITY = "/sys/kernel/security";
const EVENT_LOG = `${SECURITY}/tpm0/binary_bios_measurements`;

/** Undefined in a sandbox, whose TPM would be the host's. */
export function proverOf(machine: Pick<Machine, "mount">, boot: MeasuredBoot | undefined): Prover | undefined {
  const readLog = async (): Promise<Buffer> => {
    if (!existsSync(EVENT_LOG)) {
      await machine.mount({
        source: "securityfs",
        target: SECURITY,
        type: "securityfs",
        flags: ["nosuid", "nodev", "noexec"],
      });
    }
    return readFile(EVENT_LOG);
  };
  return boot && new Prover(new Tpm(), boot, readLog);
}
