import t from "tap";
import { parse } from "yaml";
import { fillIn, isForCloudInit, readHostname, readNetworkConfig } from "../../lib/cloud-init/cloud-init.ts";
import { renderDocument } from "../../lib/parameters/render.ts";
import { Network, NodeParameters } from "../../proto/generated/index.ts";

const read = (text) => readNetworkConfig("file", Buffer.from(text));
/** Leaves out what is false or empty. */
const brief = (text) =>
  JSON.parse(JSON.stringify(parse(renderDocument(Network, read(text).value))), (_, value) => value || undefined);
const [MAC, OTHER] = ["52:54:00:12:34:56", "52:54:00:12:34:57"];

const PROXMOX = `version: 1
config:
    - type: physical
      name: eth0
      mac_address: '${MAC.toUpperCase()}'
      subnets:
      - type: static
        address: '192.0.2.10'
        netmask: '255.255.255.0'
        gateway: '192.0.2.1'
      - type: ipv6_slaac
    - type: nameserver
      address:
      - '192.0.2.53'
      search:
      - 'example.com'
`;

t.test("version 1 reads as Proxmox writes it, however the file was saved", async (t) => {
  const routes = [{ to: "default", via: "192.0.2.1", on_link: true }];
  t.same(brief(PROXMOX), {
    interfaces: [{ mac: MAC.toUpperCase(), addresses: ["192.0.2.10/24"], routes, dhcp6: true }],
    dns: { servers: ["192.0.2.53"], search: ["example.com"] },
  });
  t.same(brief(Buffer.from(`\ufeff${PROXMOX.replaceAll("\n", "\r\n")}`, "utf16le")), brief(PROXMOX));
});

t.test("version 2 reads as a hosting company writes it", async (t) => {
  const text = `network:
  version: 2
  ethernets:
    eno1: { match: { macaddress: ${MAC} }, set-name: eno1, mtu: 9000 }
    spare: { match: { driver: ixgbe } }
    ens3:
      addresses: [198.51.100.7/32, "2001:db8::7/64"]
      gateway6: fe80::1
      routes: [{ to: 0.0.0.0/0, via: 203.0.113.1, on-link: true }]
      nameservers: { addresses: [192.0.2.1, 192.0.2.2, 192.0.2.3, 192.0.2.4] }
  bonds:
    bond0: { interfaces: [spare, eno1], macaddress: ${MAC}, parameters: { mode: 802.3ad, lacp-rate: fast, transmit-hash-policy: layer3+4 } }
  vlans:
    v7: { id: 7, link: bond0 }
  bridges:
    br7: { interfaces: [v7], dhcp4: yes }`;
  t.same(brief(text).interfaces, [
    { name: "spare", match: { driver: "ixgbe" } },
    {
      name: "ens3",
      addresses: ["198.51.100.7/32", "2001:db8::7/64"],
      routes: ["fe80::1", "203.0.113.1"].map((via) => ({ to: "default", via, on_link: true })),
    },
    {
      name: "bond0",
      mtu: 9000,
      bond: { members: [MAC, "spare"], mode: "lacp", lacp_rate: "fast", hash_policy: "layer3+4" },
    },
    { name: "v7", vlan: { id: 7, link: "bond0" } },
    { name: "br7", dhcp: true, bridge: { members: ["v7"] } },
  ]);
  t.match(read(text).notes, [
    /^network\.ethernets\.eno1\.set-name: it is not honoured/,
    /^192\.0\.2\.4: .* first 3 name servers/,
  ]);
});

t.test("OpenStack's network data reads with its bonds, VLANs and services", async (t) => {
  const data = {
    links: [
      { id: "a", type: "phy", ethernet_mac_address: MAC, mtu: null },
      { id: "b", type: "ovs", ethernet_mac_address: OTHER, vif_id: "x" },
      { id: "c", type: "bond", bond_links: ["a", "b"], bond_mode: "4", bond_miimon: 100, ethernet_mac_address: OTHER },
      { id: "d", type: "vlan", vlan_link: "c", vlan_id: 9, vlan_mac_address: OTHER },
    ],
    networks: [
      {
        id: "n",
        link: "d",
        type: "ipv6",
        ip_address: "2001:db8::5",
        netmask: "ffff:ffff:ffff:ffff::",
        routes: [{ network: "::", netmask: "::", gateway: "2001:db8::1" }],
      },
    ],
    services: [{ type: "dns", address: "2001:db8::53" }],
  };
  t.same(brief(JSON.stringify(data)), {
    interfaces: [
      { name: "bond2", bond: { members: [OTHER, MAC], mode: "lacp", monitor_ms: 100 } },
      {
        name: "vlan9",
        vlan: { id: 9, link: "bond2" },
        addresses: ["2001:db8::5/64"],
        routes: [{ to: "default", via: "2001:db8::1" }],
      },
    ],
    dns: { servers: ["2001:db8::53"] },
  });
  t.same(read(JSON.stringify(data)).notes, []);
});

t.test("what cannot be honoured, or is wrong, is refused by its name", async (t) => {
  const ethernet = (body) => `version: 2\nethernets: { eth0: { dhcp4: true, ${body} } }`;
  for (const [text, message] of [
    [ethernet("routing-policy: [{ table: 7 }]"), /ethernets\.eth0\.routing-policy: Cairn cannot honour/],
    [ethernet("routes: [{ to: default, via: 192.0.2.1, table: 7 }]"), /routes\[0\]\.table: Cairn cannot honour/],
    [ethernet("mtu: big"), /eth0\.mtu: "big" is not a whole number/],
    [ethernet("addresses: [192.0.2.1]"), /the link eth0\.addresses\[0\]: 192\.0\.2\.1 needs a prefix length/],
    ["version: 2\nwifis: { wlan0: {} }", /wifis: Cairn cannot honour/],
    ["version: 1\nconfig: [{ type: infiniband, name: ib0 }]", /no link of the type "infiniband"/],
    ["ethernets: {}", /no "version"/],
    ["version: [2", /^file: /],
    [`#${"x".repeat(2 ** 18)}`, /over the limit of 256 KiB/],
  ])
    t.throws(() => read(text), { message });
  for (const text of ["", "network: { config: disabled }"])
    t.same(read(text), { value: null, notes: ["it is empty or disabled, and so configures no link"] });
});

t.test("the host name and the network fill in only what the parameters leave out", async (t) => {
  const defaults = {
    hostname: readHostname("file", Buffer.from("local-hostname: VM7.example.com")).value,
    network: read(PROXMOX).value,
  };
  const filled = fillIn(NodeParameters.create({ network: { nodeAddress: "192.0.2.0/24" } }), defaults);
  t.match(filled, { hostname: "vm7", network: { nodeAddress: "192.0.2.0/24", interfaces: [{ dhcp6: true }] } });
  const own = { hostname: "own", network: { interfaces: [{ name: "eth1" }], dns: { servers: ["192.0.2.9"] } } };
  t.match(fillIn(NodeParameters.create(own), defaults), own);
  t.same(
    ["#cloud-config\nhostname: a", "\n", "# a comment\nregister: {}"].map((text) => isForCloudInit(Buffer.from(text))),
    [true, true, false],
  );
});

t.test("a bare loopback link is accepted, and an address on it is refused instead of dropped", async (t) => {
  const withSubnet = (subnet) =>
    JSON.stringify({ version: 1, config: [{ type: "loopback", name: "lo", subnets: [subnet] }] });
  t.same(read(withSubnet({ type: "loopback", control: "auto" })).value.interfaces, []);
  t.throws(() => read(withSubnet({ type: "static", address: "192.0.2.9/32" })), {
    message: /config\[0\]\.subnets\[0\]\.type: the loopback link takes no addresses/,
  });
});
