// Maintenance mode: a machine that has no parameters, or has started from a medium, answers only an operator who has
// read its console. init/install has the pairing and the installer.
import { formatPairingCode } from "../../lib/pki/pairing.ts";
import { MaintenanceRpc } from "../../proto/generated/index.ts";
import { runDiskLinks } from "../host/disk-links.ts";
import { ANSWER_MS, type InstallParts, InstallService } from "../install/install-service.ts";
import { Pairing } from "../install/pairing.ts";
import { runUnattended } from "../install/unattended.ts";
import type { NodeApi } from "../node/node-api.ts";
import { sleep } from "../runtime/clock.ts";
import type { Scope } from "../runtime/scope.ts";
import { until, Value, watch } from "../runtime/value.ts";
import { awaitsOperator } from "../storage/storage.ts";
import type { BootConsole } from "./console.ts";

/** Resolves once the machine has parameters and a disk to keep them on. One that has started from a medium reboots. */
export async function runMaintenance(
  root: Scope,
  parts: InstallParts,
  api: NodeApi,
  screen: BootConsole,
): Promise<void> {
  const { machine, storage } = parts;
  const [pairing, installs] = [new Pairing(), new Value<InstallService | undefined>(undefined)];
  const code = formatPairingCode(pairing.code);
  screen.terminal.print([`Pairing code: ${code}`]);
  const working = root.run("maintenance", async (scope) => {
    const service = new InstallService(scope, parts);
    installs.set(service);
    if (machine.kind === "hardware") scope.run("disk-links", runDiskLinks);
    if (machine.bootMedium) scope.run("unattended", (own) => runUnattended(own, parts, service, pairing.hasOperator));
    scope.healthy();
    for await (const step of watch(scope.signal, service.step))
      screen.rows.set({ details: { "Pairing code:": code }, ...(step && { state: step }) });
  });
  const serving = api.startWithoutState({
    id: pairing.id,
    parameters: () => undefined,
    provisional: () => pairing.identity(),
    serve: (scope, routes) =>
      routes.serve(scope, MaintenanceRpc, {
        pair: async ({ proof }, call) => ({ proof: await pairing.pair(proof, call) }),
        async *install(request, { signal }) {
          yield* (await until(signal, installs, (service) => service)).install(request, signal);
        },
      }),
  });
  await until(root.signal, storage.progress, (progress) => !awaitsOperator(progress));
  if (pairing.hasOperator.get()) await sleep(root.signal, ANSWER_MS);
  await Promise.all([serving.stop(), working.stop()]);
  screen.rows.set({});
}
