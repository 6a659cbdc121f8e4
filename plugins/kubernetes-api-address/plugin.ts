// Moves `kubernetes.api_address` among the controllers. A controller renews the address's lease through its own API
// server, so only one that works can hold it.

import { changes, definePlugin, derive, LocalNode } from "cairn-os/plugin";
import { API_PORT } from "cairn-os/plugin/network";
import { KubernetesApi } from "../kubernetes-controller/api.ts";
import { API_SERVER_PORT, CONTROLLER_ROLE } from "../kubernetes-names/api.ts";
import { apiAddressOf, KubernetesNode } from "../kubernetes-node/api.ts";

const ANNOUNCER = { name: "cairn-api-address", routeProtocol: 79, localPorts: [API_SERVER_PORT, API_PORT] };

const loadAddresses = () => import("../kubernetes-addresses/api.ts");

export default definePlugin({
  name: "kubernetes-api-address",
  needs: { node: LocalNode, place: KubernetesNode, api: KubernetesApi },
  select: ({ roles }, cluster) => (roles.has(CONTROLLER_ROLE) ? apiAddressOf(cluster) : undefined),
  async start(scope, { node, place, api, config: address, onDrain }) {
    const { AddressHolder } = await loadAddresses();
    const owner = () => place.members.get().find((member) => member.address === address);
    const eligible = derive(scope.signal, [api.status, place.members], () =>
      api.status.get().ready && !owner() ? [address] : [],
    );
    const holder = new AddressHolder({
      ...ANNOUNCER,
      standsByFor: address,
      node,
      namespace: "kube-system",
      clients: () => [api.client],
      eligible,
    });
    scope.run("address", (own) => holder.run(own));
    scope.run("clash", async (own) => {
      for await (const _ of changes(own.signal, place.members)) {
        const member = owner();
        if (member)
          own.problem(`${address} is the address of ${member.nodeId}`, "give kubernetes.api_address a spare one");
        else own.healthy();
      }
    });
    onDrain(({ signal }) => holder.handOver(signal));
    node.reports.addStatus(scope, () => ({ holding: holder.held[0] ?? "nothing" }));
    node.metrics.publish(scope, {
      name: "cairn_api_address_held",
      help: "1 on the controller that answers at kubernetes.api_address.",
      type: "gauge",
      read: () => holder.held.length,
    });
  },
  retire: async (scope) => new (await loadAddresses()).Announcer(scope, ANNOUNCER).clear(),
});
