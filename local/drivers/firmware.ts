import { join } from "node:path";
import { canAccess } from "../host/programs.ts";

export interface Firmware {
  code: string;
  /** The template of a machine's UEFI variables. */
  variables: string;
}

/** OVMF where Debian and Ubuntu, Fedora and Arch keep it. The variables are blank, so Secure Boot is in setup mode. */
const PLACES = [
  ["/usr/share/OVMF", "OVMF_CODE_4M.fd", "OVMF_CODE_4M.secboot.fd", "OVMF_VARS_4M.fd"],
  ["/usr/share/edk2/ovmf", "OVMF_CODE.fd", "OVMF_CODE.secboot.fd", "OVMF_VARS.fd"],
  ["/usr/share/edk2/x64", "OVMF_CODE.4m.fd", "OVMF_CODE.secboot.4m.fd", "OVMF_VARS.4m.fd"],
] as const;

export async function requireFirmware(secureBoot = false): Promise<Firmware> {
  for (const [directory, plain, secure, blank] of PLACES) {
    const [code, variables] = [join(directory, secureBoot ? secure : plain), join(directory, blank)];
    if ((await canAccess(code)) && (await canAccess(variables))) return { code, variables };
  }
  const kind = secureBoot ? "OVMF with Secure Boot" : "OVMF";
  throw new Error(`The UEFI firmware for QEMU (${kind}) is not installed; "npm run setup" installs it.`);
}
