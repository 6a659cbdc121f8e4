import { constants } from "node:fs/promises";
import { findFirmware } from "./firmware.ts";
import { canAccess, isInstalled, isRoot } from "./programs.ts";
import { QEMU } from "./qemu-arguments.ts";
import type { DriverName } from "./record.ts";

const FABRIC_PROGRAMS = ["unshare", "nsenter", "setpriv", "flock", "ip", "nft", "dnsmasq"];
const DRIVER_PROGRAMS: Record<DriverName, string[]> = {
  qemu: [QEMU, "qemu-img", "swtpm", "sfdisk", "mcopy", "mkfs.vfat"],
  sandbox: ["mount", "umount", "pivot_root"],
};

export function checkPrivilege(driver: DriverName): void {
  if (driver === "sandbox" && !isRoot()) {
    throw new Error("The sandbox driver needs root. Run the command as root, or use --driver qemu, which does not.");
  }
}

/** Throws, naming all that is missing, unless this host can run such a cluster. Quick enough to ask before a build. */
export async function checkHost(driver: DriverName, offline: boolean): Promise<void> {
  if (process.platform !== "linux") throw new Error("Local clusters need a Linux host.");
  checkPrivilege(driver);
  const missing: string[] = [];
  for (const program of [...FABRIC_PROGRAMS, ...DRIVER_PROGRAMS[driver], ...(offline ? [] : ["slirp4netns"])]) {
    if (!(await isInstalled(program))) missing.push(program);
  }
  if (driver === "qemu" && !(await findFirmware())) missing.push("OVMF");
  if (missing.length > 0) {
    throw new Error(`Local clusters need ${missing.join(", ")}, which this host lacks. "npm run setup" installs them.`);
  }
  if ((driver === "qemu" || !offline) && !(await canAccess("/dev/net/tun", constants.R_OK | constants.W_OK))) {
    throw new Error('Local clusters need to open /dev/net/tun. Give it its usual mode: "sudo chmod 666 /dev/net/tun".');
  }
}
