// Unbound's configuration and zone, as text.
import { createHash } from "node:crypto";
import { isIP } from "node:net";
import { parseEndpoint } from "cairn-os/plugin/network";
import { CLUSTER_DOMAIN, DNS_PORT, NAME_SERVER_PORT } from "../../kubernetes-names/api.ts";
import type { WorkerSettings } from "../settings.ts";
import type { DnsPaths } from "./paths.ts";
import { POD_DOMAIN, POD_NAMES } from "./pod-names.ts";
import { type Records, TTL_SECONDS } from "./records.ts";

export const VERSION_NAME = `dns-version.${CLUSTER_DOMAIN}`;
const SPECIFICATION_VERSION = "1.1.0";
const NAME_SERVER = `ns.dns.${CLUSTER_DOMAIN}.`;
/** Unbound would deny these by itself, but a site's own name servers may know them. */
const SPECIAL_USE_ZONES = ["home.arpa", "invalid", "onion", "resolver.arpa", "service.arpa", "test"];

export interface ServerSettings extends Partial<WorkerSettings["dns"]> {
  readonly address: string;
  /** A second address, which other machines can reach too, with the only clients that are answered there. */
  readonly outer?: { readonly address: string; readonly clients: readonly string[] } | undefined;
  readonly forwarders: readonly string[];
  readonly threads: number;
  /** Empty to stay root. */
  readonly user: string;
}

export function nameServersIn(resolvConf: string): string[] {
  return [...resolvConf.matchAll(/^nameserver (\S+)$/gm)].map(([, server = ""]) => server).filter(isIP);
}

export function controlConfiguration({ controlSocket }: DnsPaths): string {
  return `remote-control:
  control-enable: yes
  control-interface: "${controlSocket}"
`;
}

function interfaces({ address, outer }: ServerSettings): string[] {
  const own = `${address}@${NAME_SERVER_PORT}`;
  if (!outer) return [`interface: ${own}`, "access-control: 0.0.0.0/0 allow"];
  return [
    ...[own, `${outer.address}@${NAME_SERVER_PORT}`].map((each) => `interface: ${each}`),
    `interface-action: ${own} allow`,
    ...outer.clients.map((clients) => `access-control: ${clients} allow`),
  ];
}

function hostRecords({ hosts = {} }: ServerSettings): string[] {
  return Object.entries(hosts).flatMap(([name, addresses]) =>
    addresses.map(
      (address) => `local-data: "${name}. ${TTL_SECONDS} ${isIP(address) === 4 ? "A" : "AAAA"} ${address}"`,
    ),
  );
}

function stubZones({ stub_domains = {} }: ServerSettings): string {
  const target = (text: string): string => {
    const { host, port } = parseEndpoint(text);
    return `  forward-addr: ${host}@${isIP(text) ? DNS_PORT : port}\n`;
  };
  return Object.entries(stub_domains)
    .map(([domain, servers]) => `forward-zone:\n  name: "${domain}."\n${servers.map(target).join("")}`)
    .join("");
}

const indented = (lines: readonly string[]): string => lines.map((line) => `  ${line}\n`).join("");

/**
 * The cluster's zone is not served directly but through the resolver, which follows an ExternalName wherever it leads.
 * The root is forwarded even if there is nobody to forward to, so that Unbound never asks the Internet's root servers.
 */
export function serverConfiguration(paths: DnsPaths, settings: ServerSettings): string {
  const { forwarders, threads, user } = settings;
  return `server:
${indented(interfaces(settings))}\
  chroot: "${paths.root}"
  directory: "${paths.root}"
  username: "${user}"
  pidfile: ""
  use-syslog: no
  verbosity: 0
  num-threads: ${threads}
  so-sndbuf: 0
  incoming-num-tcp: 128
  # Lower ports are for NodePorts and for pods on the host's network.
  outgoing-port-avoid: 0-32767
  module-config: iterator
  qname-minimisation: no
  do-not-query-localhost: no
  # An SRV answer carries its targets' addresses.
  minimal-responses: no
  rrset-roundrobin: yes
  cache-max-ttl: 30
  cache-max-negative-ttl: 30
  # Forwarders are slow at times, and one that was down must be tried again soon.
  discard-timeout: 0
  infra-cache-min-rtt: 500
  infra-host-ttl: 10
  infra-keep-probing: yes
  unblock-lan-zones: yes
${SPECIAL_USE_ZONES.map((zone) => `  local-zone: "${zone}." nodefault\n`).join("")}\
  local-zone: "in-addr.arpa." transparent
  local-zone: "ip6.arpa." transparent
  local-zone: "${POD_DOMAIN}." static
${indented(hostRecords(settings))}\
  include: "${paths.localData}"
${controlConfiguration(paths)}\
auth-zone:
  name: "${CLUSTER_DOMAIN}."
  zonefile: "${paths.zone}"
  for-downstream: no
  for-upstream: yes
forward-zone:
  name: "${POD_DOMAIN}."
  forward-addr: ${POD_NAMES.host}@${POD_NAMES.port}
${stubZones(settings)}\
forward-zone:
  name: "."
${forwarders.map((server) => `  forward-addr: ${server}\n`).join("")}`;
}

/** Unbound takes a zone for changed when its serial number differs, so that is a digest of the records. */
export function zoneFile({ forward }: Records, serverAddress: string): string {
  const lines = [...forward].flatMap(([nameAndType, { data }]) => [...data].map((each) => `${nameAndType} ${each}\n`));
  const body = lines.join("");
  const serial = createHash("sha256").update(body).digest().readUInt32BE();
  return `$TTL ${TTL_SECONDS}
${CLUSTER_DOMAIN}. SOA ${NAME_SERVER} hostmaster.${CLUSTER_DOMAIN}. ${serial} 7200 1800 86400 ${TTL_SECONDS}
${CLUSTER_DOMAIN}. NS ${NAME_SERVER}
${NAME_SERVER} A ${serverAddress}
${VERSION_NAME}. TXT "${SPECIFICATION_VERSION}"
${body}`;
}

/**
 * Reverse names are single records, so that queries for other addresses are forwarded. Pods' names resolve only in
 * namespaces that exist.
 */
export function localData({ reverse, namespaces }: Records): string {
  return [
    ...namespaces.map((namespace) => `local-zone: "${namespace}.${POD_DOMAIN}." transparent\n`),
    ...[...reverse].flatMap(([address, { data }]) =>
      [...data].map((name) => `local-data-ptr: "${address} ${TTL_SECONDS} ${name}"\n`),
    ),
  ].join("");
}
