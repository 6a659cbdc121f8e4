import { DNS_PORT, NAME_SERVER_PORT } from "../../kubernetes-names/api.ts";

export const DNS_TABLE = "ip cairn-dns";

/**
 * Rules for nft that leave port 53 of the node free for pods, and keep port 53 of `address` for cluster DNS.
 * A host port takes its port on every address of the node. Only the first translation of a connection counts, so an
 * earlier translation that changes nothing exempts this address. A pod on the host's network binds the port itself, so
 * the server listens on another port. That port is rewritten outside connection tracking, because kube-proxy has
 * already used the one translation that a query to the kube-dns Service gets.
 */
export function portRules(address: string): string {
  const exempt = `ip daddr ${address} meta l4proto { tcp, udp } th dport ${DNS_PORT} dnat to ${address}`;
  const forBoth = (rule: (protocol: string) => string): string => ["udp", "tcp"].map(rule).join("; ");
  const toServer = forBoth((it) => `ip daddr ${address} ${it} dport ${DNS_PORT} ${it} dport set ${NAME_SERVER_PORT}`);
  const fromServer = forBoth((it) => `ip saddr ${address} ${it} sport ${NAME_SERVER_PORT} ${it} sport set ${DNS_PORT}`);
  return `add table ${DNS_TABLE}
delete table ${DNS_TABLE}
table ${DNS_TABLE} {
  chain from-pods { type nat hook prerouting priority -110; ${exempt}; }
  chain from-host { type nat hook output priority -110; ${exempt}; }
  chain queries { type filter hook input priority 200; ${toServer}; }
  chain answers { type filter hook output priority raw; ${fromServer}; }
}
`;
}
