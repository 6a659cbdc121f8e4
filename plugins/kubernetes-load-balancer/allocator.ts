// The leader's work. A Service's status is the only record of its address, so addresses are in every backup.
import { changes, derive, type LeaderContext, Notifier, restartOnChange, type Scope } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import {
  binding,
  type Correct,
  ignoring,
  type KubernetesClient,
  keepInStep,
  type ManagedObject,
  READ_VERBS,
  recordEvent,
  restore,
  restoreOnChange,
  role,
  rule,
  subject,
} from "../kubernetes-client/api.ts";
import type { Leadership } from "../kubernetes-cluster/api.ts";
import { NETWORK_GROUP } from "../kubernetes-names/api.ts";
import { addressClash, apiAddressOf, clusterNetworkOf } from "../kubernetes-node/api.ts";
import { allocateAll, type Combined } from "./allocation.ts";
import {
  assignedAddresses,
  CONDITION,
  conditionOf,
  LEASE_NAMESPACE,
  loadBalancerServices,
  type Service,
} from "./services.ts";
import type { LoadBalancerSettings } from "./settings.ts";

type Context = LeaderContext<LoadBalancerSettings>;

const NAME = "cairn:load-balancer";
/** The leases have a namespace of their own, so that a worker can touch no other lease. */
const NAMESPACE: ManagedObject = { apiVersion: "v1", kind: "Namespace", metadata: { name: LEASE_NAMESPACE } };
const ACCESS = [
  role(NAME, [rule("coordination.k8s.io", ["leases"], [...READ_VERBS, "create", "patch"])], LEASE_NAMESPACE),
  binding(NAME, NAME, [subject("Group", NETWORK_GROUP)], LEASE_NAMESPACE),
];

function otherUses(context: Context): (address: string) => string | undefined {
  const configuration = context.use(PrivilegedNode).view.get()?.configuration;
  const network = clusterNetworkOf(configuration);
  const uses = new Map<string | undefined, string>([[apiAddressOf(configuration), "kubernetes.api_address"]]);
  for (const { id, hostname, status } of context.nodes())
    uses.set(status?.externalAddress, `the node ${hostname || id}`);
  const isInternal = (address: string): boolean => addressClash(network, address) !== undefined;
  return (address) => uses.get(address) ?? (isInternal(address) ? "the pod range or the service range" : undefined);
}

/** A Service that has changed meanwhile is left as it is, and its change brings another round. */
async function write(signal: AbortSignal, api: KubernetesClient, service: Service, outcome: Combined): Promise<void> {
  const { addresses, reason, message } = outcome;
  const [address] = addresses;
  const { namespace, name, resourceVersion } = service.metadata;
  const lastTransitionTime = new Date().toISOString();
  const condition = { type: CONDITION, status: address ? "True" : "False", reason, message, lastTransitionTime };
  const status = {
    loadBalancer: { ingress: address ? addresses.map((ip) => ({ ip, ipMode: "VIP" })) : null },
    conditions: [...service.conditions.filter(({ type }) => type !== CONDITION), condition],
  };
  const path = `/api/v1/namespaces/${namespace}/services/${name}/status`;
  if (await api.merge(signal, path, { metadata: { resourceVersion }, status }).catch(ignoring(404, 409))) {
    await recordEvent(signal, api, service, { type: outcome.isWhole ? "Normal" : "Warning", reason, message });
  }
}

async function keepAssigning(signal: AbortSignal, correct: Correct, context: Context, api: KubernetesClient) {
  const [services, edits] = [loadBalancerServices(), new Notifier()];
  const { view } = context.use(PrivilegedNode);
  const apiAddress = derive(signal, [view], () => apiAddressOf(view.get()?.configuration));
  const assign = async (): Promise<undefined> => {
    if (services.values().length === 0) return;
    const { pools } = context.settings.get();
    const due = allocateAll({ services: services.values(), pools, otherUse: otherUses(context) }).filter(
      ([service, { addresses, message }]) =>
        addresses.join() !== assignedAddresses(service).join() || message !== conditionOf(service)?.message,
    );
    if (due.length > 0) await context.fence();
    for (const [service, outcome] of due) await write(signal, api, service, outcome);
  };
  const following = async (): Promise<void> => {
    for await (const _ of services.follow(signal, api)) edits.notify();
  };
  const assigning = async (): Promise<void> => {
    for await (const _ of changes(signal, edits, context.settings, apiAddress))
      if (services.isListed) await correct(assign);
  };
  await Promise.race([following(), assigning()]);
}

export function runAllocator(scope: Scope, context: Context, leadership: Leadership): void {
  const { settings } = context;
  const { api } = leadership;
  scope.run("addresses", (own) =>
    keepInStep(own, leadership, "the addresses of LoadBalancer Services", (signal, correct) =>
      keepAssigning(signal, correct, context, api),
    ),
  );
  const hasPools = { sources: [settings], read: () => settings.get().pools.length > 0 || undefined };
  restartOnChange(scope, "access", hasPools, (own) =>
    keepInStep(own, leadership, "the workers' access to the addresses' leases", async (signal, correct) => {
      await correct(async () => {
        for (const object of [NAMESPACE, ...ACCESS]) await restore(signal, api, object);
        return undefined;
      });
      await restoreOnChange(signal, api, ACCESS);
    }),
  );
}
