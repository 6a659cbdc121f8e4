import { existsSync } from "node:fs";
import { access, rm } from "node:fs/promises";
import { runDaemon } from "../runtime/daemon.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";

const CONTROL_SOCKET = "/run/udev/control";
const PLUGINS_RULES = "/etc/udev/rules.d";

/** Has udev process the disks that the kernel found before udev was listening, or all devices if a plugin has rules. */
async function announcePresentDisks(scope: Scope): Promise<void> {
  await execute(scope, "udevadm", ["control", "--ping"]);
  await execute(scope, "udevadm", [
    "trigger",
    "--action=add",
    ...(existsSync(PLUGINS_RULES) ? [] : ["--subsystem-match=block"]),
  ]);
}

/** Runs udev, which keeps the links under /dev/disk as disks come, go and are formatted. */
export async function runDiskLinks(scope: Scope): Promise<never> {
  await rm(CONTROL_SOCKET, { force: true });
  let announcing: Promise<void> | undefined;
  return runDaemon(scope, {
    command: "/usr/lib/systemd/systemd-udevd",
    // Workers are limited because every link of a pod is an event too, and by default each may get its own process.
    args: ["--resolve-names=never", "--children-max=4"],
    env: { SYSTEMD_LOG_TARGET: "console" },
    async probe() {
      await access(CONTROL_SOCKET);
      announcing ??= announcePresentDisks(scope).catch((error) => {
        announcing = undefined;
        throw error;
      });
      await announcing;
    },
  });
}
