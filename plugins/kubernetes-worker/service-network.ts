// What makes Services work on a worker: kube-proxy for their addresses, and CoreDNS for their names.
import { readFile, writeFile } from "node:fs/promises";
import {
  type LocalNode,
  type LogLine,
  restartOnChange,
  runDaemon,
  type Scope,
  sleep,
  Value,
} from "../../init/plugin.ts";
import { CLUSTER_DOMAIN } from "../../lib/kubernetes/names.ts";
import { checkHealth, flags, parseKlogLine } from "../../lib/kubernetes/programs.ts";
import type { KubernetesNode } from "../kubernetes-node/api.ts";
import type { WorkerPaths } from "./paths.ts";

const PROXY_HEALTH = "127.0.0.1:10256";
const DNS_HEALTH = "127.0.0.1:7838";
const OOM_SCORE = -999;
const RESOLVERS_EVERY_MS = 5000;

export function runProxy(scope: Scope, node: LocalNode, paths: WorkerPaths, { podRange }: KubernetesNode): void {
  const ownAddress = { sources: [node.status], read: () => node.status.get().externalAddress || undefined };
  restartOnChange(scope, "kube-proxy", ownAddress, (own, address) =>
    runDaemon(own, {
      command: "kube-proxy",
      args: flags({
        kubeconfig: paths.networkKubeconfig,
        "hostname-override": node.id,
        "bind-address": address,
        "proxy-mode": "nftables",
        "cluster-cidr": podRange,
        "nodeport-addresses": "0.0.0.0/0",
        "healthz-bind-address": "0.0.0.0:10256",
        // In a sandbox, the size of the table is the host's to set.
        ...(node.sandbox && { "conntrack-max-per-core": 0 }),
      }),
      parse: parseKlogLine,
      probe: (signal) => checkHealth(signal, `http://${PROXY_HEALTH}/livez`),
    }),
  );
}

/** Names outside the cluster go to the node's own name servers, if it has any. */
export function corefile(address: string, kubeconfig: string, resolvConf: string): string {
  const servers = [...resolvConf.matchAll(/^nameserver (\S+)$/gm)].map(([, server]) => server);
  return `.:53 {
  bind ${address}
  errors
  ready ${DNS_HEALTH}
  kubernetes ${CLUSTER_DOMAIN} in-addr.arpa ip6.arpa {
    kubeconfig ${kubeconfig} cairn
    pods insecure
    fallthrough in-addr.arpa ip6.arpa
  }
  ${servers.length > 0 ? `forward . ${servers.join(" ")}` : ""}
  cache 30
  loadbalance
}
`;
}

function parseCoreDnsLine(line: string): LogLine {
  const [, word, message] = /^\[(INFO|WARNING|ERROR|FATAL)\] (.*)$/.exec(line) ?? [];
  if (message === undefined) return parseKlogLine(line);
  return { level: word === "INFO" ? "info" : word === "WARNING" ? "warn" : "error", message };
}

/** Each worker answers its own pods, so names resolve for as long as the node is up. */
export function runDns(scope: Scope, paths: WorkerPaths, { gateway }: KubernetesNode): void {
  const configuration = new Value<string | undefined>(undefined);
  scope.run("resolvers", async (own) => {
    for (own.healthy(); ; await sleep(own.signal, RESOLVERS_EVERY_MS)) {
      configuration.set(corefile(gateway, paths.networkKubeconfig, await readFile("/etc/resolv.conf", "utf8")));
    }
  });
  restartOnChange(
    scope,
    "coredns",
    { sources: [configuration], read: () => configuration.get() },
    async (own, text) => {
      await writeFile(paths.corefile, text);
      await runDaemon(own, {
        command: "coredns",
        args: ["-conf", paths.corefile],
        parse: parseCoreDnsLine,
        oomScore: OOM_SCORE,
        probe: (signal) => checkHealth(signal, `http://${DNS_HEALTH}/ready`),
      });
    },
  );
}
