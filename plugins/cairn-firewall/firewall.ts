import { derive, execute, type Scope, watch } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { parseAddress } from "cairn-os/plugin/network";
import { compileRuleset, REMOVAL } from "./ruleset.ts";
import type { FirewallSettings } from "./settings.ts";

async function load(scope: Scope, input: string): Promise<void> {
  await execute(scope, "nft", ["-f", "-"], { input });
}

/** Each ruleset replaces the one before in one transaction. */
export async function runFirewall(
  scope: Scope,
  node: PrivilegedNode,
  config: FirewallSettings & { hasPods: boolean },
): Promise<void> {
  const ruleset = derive(scope.signal, [node.ports, node.network, node.view], () =>
    compileRuleset({
      ...config,
      ports: node.ports.get(),
      links: node.network.get().links.map(({ name }) => name),
      controlPlane: (node.view.get()?.directory?.nodes ?? []).flatMap(
        ({ address }) => parseAddress(address)?.text ?? [],
      ),
    }),
  );
  for await (const text of watch(scope.signal, ruleset)) {
    await load(scope, text);
    scope.healthy();
  }
}

export const removeFirewall = (scope: Scope): Promise<void> => load(scope, REMOVAL);
