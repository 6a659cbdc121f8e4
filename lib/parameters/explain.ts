import { X509Certificate } from "node:crypto";
import {
  type Bond,
  BondMode,
  type BootstrapParameters,
  ClusterConfiguration,
  type Interface,
  type Network,
  type NodeParameters,
  type RegisterParameters,
  type Time,
} from "../../proto/generated/index.ts";
import { withDefaults, withoutPasswords } from "../compatibility/configuration.ts";
import { formatEndpoint, parseEndpoint } from "../network/endpoint.ts";
import { fingerprint } from "../pki/certificates.ts";
import { describeMatch } from "./link-checks.ts";
import { renderDocument } from "./render.ts";

export type Row = readonly [label: string, text: string];

/** One row for each text, of which only the first has the label. */
function rows(label: string, texts: readonly string[]): Row[] {
  return texts.map((text, index) => [index === 0 ? label : "", text]);
}

function bootstrapRows({ ownerPublicKey, claimSecret, configuration, restore }: BootstrapParameters): Row[] {
  const noSecret = "none: at the claim, compare the CA's fingerprint with the console's";
  const settings = renderDocument(ClusterConfiguration, withoutPasswords(withDefaults(configuration ?? null)));
  return [
    ["Mode", restore ? "restore: wait for a backup of a cluster" : "bootstrap: found a new cluster"],
    ["Owner key", Buffer.from(ownerPublicKey).toString("base64")],
    ["Claim secret", claimSecret.length > 0 ? "given (hidden)" : noSecret],
    ...rows("Configuration", settings.trimEnd().split("\n")),
  ];
}

function registerRows({ endpoints, caCertificate, tpmMode, storageSecurityPolicy }: RegisterParameters): Row[] {
  const policy = renderDocument(ClusterConfiguration, ClusterConfiguration.create({ tpmMode, storageSecurityPolicy }));
  return [
    ["Mode", "register: ask to be let into a cluster"],
    ["Endpoints", endpoints.map((text) => formatEndpoint(parseEndpoint(text))).join(", ")],
    ["Ticket", "given (hidden)"],
    ["CA fingerprint", fingerprint(new X509Certificate(caCertificate).raw)],
    ...(tpmMode || storageSecurityPolicy ? rows("Storage", policy.trimEnd().split("\n")) : []),
  ];
}

function bondText({ mode, members, lacpRate, hashPolicy }: Bond): string {
  const name = BondMode[mode || BondMode.BOND_MODE_ACTIVE_BACKUP].replace("BOND_MODE_", "").toLowerCase();
  const options = [lacpRate && `LACP rate ${lacpRate}`, hashPolicy && `hash ${hashPolicy}`].filter(Boolean);
  return [`${name} bond of ${members.join(" and ")}`, ...options].join(", ");
}

function interfaceLines(link: Interface): string[] {
  const { name, mac, match, dhcp, dhcp6, addresses, routes, mtu, vlan, bond, bridge, dummy } = link;
  const facts = [
    match && name ? describeMatch(match) : [],
    vlan ? `VLAN ${vlan.id} on ${vlan.link}` : [],
    bond ? bondText(bond) : [],
    bridge ? `bridge of ${bridge.members.join(" and ") || "no link"}` : [],
    dummy ? "dummy link" : [],
    dhcp ? "DHCP" : [],
    dhcp6 ? "DHCPv6" : [],
    dhcp || dhcp6 || addresses.length > 0 ? addresses : "no address",
    mtu ? `MTU ${mtu}` : [],
  ].flat();
  return [
    `${mac || name || (match && describeMatch(match))}: ${facts.join(", ")}`,
    ...routes.map(
      ({ to, via, metric }) =>
        `  route to ${to} ${via ? `via ${via}` : "on the link"}${metric ? `, metric ${metric}` : ""}`,
    ),
  ];
}

function networkRows(network: Network | null | undefined): Row[] {
  const interfaces = network?.interfaces ?? [];
  const leased = interfaces.length === 0 || interfaces.some(({ dhcp, dhcp6 }) => dhcp || dhcp6);
  const orLeased = (given: readonly string[] = [], none = false): string =>
    given.join(", ") || (leased && !none ? "from DHCP" : "none");
  return [
    ...rows("Network", interfaces.length > 0 ? interfaces.flatMap(interfaceLines) : ["DHCP on every Ethernet link"]),
    ...rows("Node address", network?.nodeAddress ? [`in ${network.nodeAddress}`] : []),
    ["DNS servers", orLeased(network?.dns?.servers)],
    ["DNS search", orLeased(network?.dns?.search, network?.dns?.noSearch)],
  ];
}

function timeText(time: Time | null | undefined): string {
  if (!time) return "from DHCP, or else time.cloudflare.com";
  return time.servers.join(", ") || "none: the clock is left alone";
}

/** What a blank node will do with valid parameters, defaults included and secrets left out. */
export function explainParameters({
  hostname,
  labels,
  bootstrap,
  register,
  network,
  time,
  install,
}: NodeParameters): Row[] {
  const disks = install && [install.disk, install.mirror].filter(Boolean).join(", mirrored on ");
  const pairs = Object.entries(labels).map(([key, value]) => `${key}=${value}`);
  return [
    ...(bootstrap ? bootstrapRows(bootstrap) : []),
    ...(register ? registerRows(register) : []),
    ["Hostname", hostname || "the node's ID"],
    ...rows("Labels", pairs.length > 0 ? pairs.sort() : ["none"]),
    ...networkRows(network),
    ["Time servers", timeText(time)],
    ...rows("Install on", disks ? [`${disks}, ${install?.erase ? "erasing any data" : "if blank"}`] : []),
  ];
}
