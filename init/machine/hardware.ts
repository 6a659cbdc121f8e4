import { constants, openSync, readFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { Notifier } from "../runtime/value.ts";
import { CGROUP_ROOT, Cgroups } from "./cgroups.ts";
import { runningComponents } from "./components.ts";
import { deviceManager, loadModules, readAttribute } from "./devices.ts";
import type { Kernel } from "./kernel.ts";
import { kernelLog } from "./kernel-log.ts";
import { MAX_OPEN_FILES, NEIGHBOUR_LIMITS, PROCESS_LIMITS, raiseLimits } from "./limits.ts";
import type { ConsoleDevice, Machine } from "./machine.ts";
import { COMMON_MOUNTS, kernelFileSystem, mountMissing, shareMounts, unmountAll } from "./mounts.ts";
import { endProcesses, reaper } from "./orphans.ts";
import { PSTORE, panicLog, sendLastWordsToKernelLog } from "./panic-log.ts";
import { handlePowerSignals, powerButton } from "./power-button.ts";
import { watchdog } from "./watchdog.ts";

/** /dev/console reaches only the last of the kernel's consoles, so each is opened by its own name. */
function openConsoles(kernel: Kernel): ConsoleDevice[] {
  const names = readAttribute("/sys/class/tty/console/active") || "console";
  return names.split(" ").flatMap((name) => {
    try {
      const fd = openSync(`/dev/${name}`, constants.O_WRONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
      return [{ fd, drain: () => kernel.drain(fd) }];
    } catch {
      // The command line names a serial port that this machine may not have.
      return [];
    }
  });
}

/**
 * A real or virtual machine. Init leaves its `oom_score_adj` at 0 on purpose: the kernel never picks the machine's
 * PID 1 when memory runs out, and a lower score would be inherited by every child.
 */
export function hardwareMachine(
  kernel: Kernel,
  version: string,
  { bootDisk, bootMedium }: { bootDisk?: string; bootMedium?: string },
): Machine {
  const devices = new Notifier();
  const cgroups = new Cgroups(CGROUP_ROOT);
  const uptime = (): number => Number(process.hrtime.bigint()) / 1e9;
  return {
    kind: "hardware",
    version,
    components: runningComponents(),
    bootId: readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim(),
    bootDisk,
    bootMedium,
    bootSlot: bootMedium ? undefined : process.env.CAIRN_BOOT_SLOT === "b" ? "b" : "a",
    consoles: openConsoles(kernel),
    devices,
    cgroups,
    wallClock: { now: Date.now, isSynchronised: () => kernel.isTimeSynchronised(), set: (ms) => kernel.setTime(ms) },
    uptime,
    async prepare() {
      sendLastWordsToKernelLog(kernel);
      // Init's thread gets priority, because heartbeats, the curator's lease and the watchdog must get through while
      // the programs that init runs are busy.
      kernel.favourThisThread(-10);
      kernel.limitOpenFiles(MAX_OPEN_FILES);
      await mountMissing(kernel, [
        ...COMMON_MOUNTS,
        // Without the last option, each move between groups waits for every processor to pass a quiescent state.
        kernelFileSystem("cgroup2", CGROUP_ROOT, "nsdelegate,memory_recursiveprot,favordynmods"),
        kernelFileSystem("pstore", PSTORE),
      ]);
      await shareMounts(kernel);
      await cgroups.enter();
    },
    duties({ logs, ownsProcess, onPowerRequest }) {
      handlePowerSignals(onPowerRequest);
      kernel.reboot("signal-on-ctrl-alt-del");
      const onPress = (): void => onPowerRequest("poweroff", "the power button was pressed");
      return (scope) => {
        scope.run("reaper", reaper(kernel, ownsProcess));
        scope.run("devices", deviceManager(kernel, devices));
        scope.run("cgroups", (own) => cgroups.enableControllers().then(() => own.done()));
        scope.run("neighbours", raiseLimits(NEIGHBOUR_LIMITS));
        scope.run("limits", raiseLimits(PROCESS_LIMITS));
        scope.run("watchdog", watchdog(kernel, devices));
        scope.run("power-button", powerButton(kernel, devices, onPress));
        scope.run("kernel-log", kernelLog(kernel, logs, uptime));
        scope.run("panic-log", panicLog(logs));
        scope.done();
      };
    },
    setHostname: (name) => kernel.setHostname(name),
    loadModules,
    mount: (mount) => kernel.mount(mount),
    unmount: (target) => kernel.unmount(target),
    trimMalloc: () => kernel.trimMalloc(),
    endProcesses: (signal, ms) => endProcesses(kernel, signal, ms),
    releaseFileSystems: () => unmountAll(kernel),
    async loadKernel(image, initramfs, commandLine) {
      const files = await Promise.all([open(image), open(initramfs)]);
      await kernel
        .loadKernel(files[0].fd, files[1].fd, commandLine)
        .finally(() => Promise.all(files.map((file) => file.close())));
    },
    halt: (action) => kernel.reboot(action),
  };
}
