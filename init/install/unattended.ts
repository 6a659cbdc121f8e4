// What a machine does by itself after it has started from a medium. If it is installed already, it starts that system.
// Otherwise it installs itself, if its parameters say where.
import { messageOf } from "../../lib/text/errors.ts";
import { InstallRequest } from "../../proto/generated/index.ts";
import { preferDisks } from "../disks/boot-entries.ts";
import type { Machine } from "../machine/machine.ts";
import { listDisks } from "../observability/disk-list.ts";
import { sleep, untilAborted } from "../runtime/clock.ts";
import type { Scope } from "../runtime/scope.ts";
import { nextChange, type Watchable } from "../runtime/value.ts";
import { canBoot, espOf } from "../storage/mirror/assembly.ts";
import { dataEntryOf } from "../storage/partition-table.ts";
import type { InstallParts, InstallService } from "./install-service.ts";

/** The disks count as all there once no device has come for this long. */
const SETTLED_MS = 5000;
/** An operator who means to install again has this long to pair. */
const START_INSTALLED_MS = 30_000;
const AFTER_FAILURE_MS = 60_000;

async function installedDisks(scope: Scope, machine: Machine): Promise<string[]> {
  const candidates = (await listDisks(scope, machine)).filter(({ content, boot }) => content === "gpt" && !boot);
  return (
    await Promise.all(
      candidates.map(({ name }) =>
        dataEntryOf(name).then(
          () => [name],
          () => [],
        ),
      ),
    )
  ).flat();
}

async function startInstalled(
  scope: Scope,
  { machine, goDown }: InstallParts,
  disks: string[],
  hasOperator: Watchable<boolean>,
): Promise<void> {
  const bootable: string[] = [];
  for (const disk of disks) if (await canBoot(espOf(scope, machine, disk))) bootable.push(disk);
  const found = `Cairn is installed on /dev/${bootable[0] ?? disks[0]}`;
  if (bootable.length > 0 && !hasOperator.get()) {
    scope.problem(`${found}, which starts in ${START_INSTALLED_MS / 1000} s unless somebody pairs`);
    await nextChange(scope.signal, [hasOperator], START_INSTALLED_MS);
  }
  if (bootable.length === 0 || hasOperator.get())
    return scope.problem(`${found}, so only an operator can install here`);
  await preferDisks(scope, machine, bootable, true);
  await goDown("reboot", found);
}

export async function runUnattended(
  scope: Scope,
  parts: InstallParts,
  service: InstallService,
  hasOperator: Watchable<boolean>,
): Promise<never> {
  const [{ signal }, { machine, storage }] = [scope, parts];
  const { devices } = machine;
  scope.healthy();
  for (;;) {
    const seen = devices.get();
    await sleep(signal, SETTLED_MS);
    if (devices.get() !== seen || service.step.get()) continue;
    const [installed, progress] = [await installedDisks(scope, machine), storage.progress.get()];
    if (installed.length > 0) {
      await startInstalled(scope, parts, installed, hasOperator);
      return untilAborted(signal);
    }
    if (progress.phase === "waiting-for-install" && progress.parameters.install) {
      try {
        for await (const _ of service.install(InstallRequest.create({ parameters: progress.parameters }), signal))
          scope.healthy();
        return untilAborted(signal);
      } catch (error) {
        signal.throwIfAborted();
        scope.problem(`cannot install: ${messageOf(error)}`);
        // The attempt itself has made devices come and go, which must not set off the next at once.
        await sleep(signal, SETTLED_MS);
        await nextChange(signal, [devices], AFTER_FAILURE_MS);
      }
    } else {
      if (progress.phase === "waiting-for-install")
        scope.problem("the parameters have no install.disk", "use cairnctl node install");
      while (devices.get() === seen && storage.progress.get().phase === progress.phase)
        await nextChange(signal, [devices, storage.progress]);
    }
  }
}
