import { isDeepStrictEqual } from "node:util";
import { derive, type PluginDirectories, restartOnChange, type Scope, untilAborted, Value } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { keepKernel, worksInSandbox } from "./kernel.ts";
import { keepKernelArguments } from "./kernel-arguments.ts";
import { loadKernel, whyNoKexec } from "./kexec.ts";
import settings, { type MachineSettings } from "./settings.ts";

function leftOutOfSandbox({ sysctls, modules, kernel_arguments, kexec }: MachineSettings): string | undefined {
  const names = [
    ...Object.keys(sysctls).filter((name) => !worksInSandbox(name)),
    ...Object.entries({ modules, kernel_arguments }).flatMap(([name, { length }]) =>
      length > 0 ? `machine.${name}` : [],
    ),
    ...(kexec ? ["machine.kexec"] : []),
  ];
  return names[0] && `a sandbox has its host's kernel, and leaves out ${names.join(", ")}`;
}

export function runMachine(scope: Scope, node: PrivilegedNode, { runtime }: PluginDirectories): void {
  const { signal } = scope;
  const current = derive(signal, [node.view], () => settings.read(node.view.get()?.configuration), isDeepStrictEqual);
  const override = ({ hosts, time }: MachineSettings): void =>
    node.overrideNetwork({
      hosts: Object.entries(hosts).flatMap(([name, addresses]) => addresses.map((address) => [name, address] as const)),
      timeServers: time.servers,
    });
  current.subscribe(signal, override);
  override(current.get());

  const read = () => {
    const { sysctls, modules } = current.get();
    const entries = Object.entries(sysctls).filter(([name]) => !node.sandbox || worksInSandbox(name));
    return { sysctls: Object.fromEntries(entries), modules: node.sandbox ? [] : modules, loads: !node.sandbox };
  };
  restartOnChange(scope, "kernel", { sources: [current], read }, (own, wanted) =>
    keepKernel(own, node, wanted, runtime),
  );
  const { boot } = node;
  if (!boot) {
    const warning = derive(signal, [current], () => leftOutOfSandbox(current.get()));
    node.reports.addWarning(scope, warning);
    return;
  }
  const kexec = {
    sources: [current, node.status],
    read: () => ({ isWanted: current.get().kexec, obstacle: whyNoKexec(node.status.get().secureBoot) }),
  };
  restartOnChange(scope, "kexec", kexec, async (own, { isWanted, obstacle }) => {
    if (!isWanted) return own.done();
    if (obstacle) node.reports.addWarning(own, new Value(`machine.kexec has no effect, because ${obstacle}`));
    else boot.useKexec(own, (next) => loadKernel(boot, next, runtime));
    own.healthy();
    await untilAborted(own.signal);
  });
  const inputs = {
    sources: [current, node.isTryingSettings],
    read: () => ({ words: current.get().kernel_arguments, isTrial: node.isTryingSettings.get() }),
  };
  restartOnChange(scope, "kernel-arguments", inputs, (own, wanted) =>
    keepKernelArguments(own, node, boot, wanted, runtime),
  );
}
