import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { Notifier } from "../runtime/value.ts";
import { CGROUP_ROOT, Cgroups, NO_GROUPS } from "./cgroups.ts";
import { runningComponents } from "./components.ts";
import type { Kernel } from "./kernel.ts";
import type { Machine } from "./machine.ts";
import { COMMON_MOUNTS, mountMissing, shareMounts } from "./mounts.ts";
import { endProcesses, reaper } from "./orphans.ts";
import { handlePowerSignals } from "./power-button.ts";

const STDOUT = 1;
const BOOT_ID_FILE = "/run/cairn/boot-id";

/** Linux namespaces on a host. The kernel, with its devices, modules, log and cgroup controllers, is the host's. */
export function sandboxMachine(kernel: Kernel, version: string): Machine {
  const bootId = randomUUID();
  kernel.setNonBlocking(STDOUT);
  // The driver mounts the sandbox's own subtree where the host has the version 2 hierarchy. On a host with both
  // versions, that is the `unified` directory.
  const unified = [CGROUP_ROOT, `${CGROUP_ROOT}/unified`].find((path) => existsSync(`${path}/cgroup.controllers`));
  const cgroups = unified === undefined ? undefined : new Cgroups(unified);
  return {
    kind: "sandbox",
    version,
    components: runningComponents(),
    bootId,
    bootDisk: undefined,
    bootSlot: undefined,
    consoles: [{ fd: STDOUT, drain: async () => {} }],
    devices: new Notifier(),
    cgroups: cgroups ?? NO_GROUPS,
    uptime: () => process.uptime(),
    async prepare() {
      await mountMissing(kernel, COMMON_MOUNTS);
      await cgroups?.enter();
      // Programs that notice a reboot by the kernel's boot ID must see this boot's, not the host's.
      await writeFile(BOOT_ID_FILE, `${bootId}\n`, { mode: 0o444 });
      await kernel.mount({ source: BOOT_ID_FILE, target: "/proc/sys/kernel/random/boot_id", flags: ["bind"] });
      await shareMounts(kernel);
    },
    duties({ ownsProcess, onPowerRequest }) {
      handlePowerSignals(onPowerRequest);
      return (scope) => {
        scope.run("reaper", reaper(kernel, ownsProcess));
        scope.done();
      };
    },
    setHostname: (name) => kernel.setHostname(name),
    loadModules: async () => {},
    mount: (mount) => kernel.mount(mount),
    unmount: (target) => kernel.unmount(target),
    trimMalloc: () => kernel.trimMalloc(),
    endProcesses: (signal, ms) => endProcesses(kernel, signal, ms),
    // The mounts end with the namespace, and the file systems behind them are the host's to sync.
    releaseFileSystems: async () => [],
    loadKernel: () => Promise.reject(new Error("a sandbox has its host's kernel")),
    halt: (action) => kernel.reboot(action),
  };
}
