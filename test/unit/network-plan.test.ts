import t from "tap";
import { commandsFor } from "../../init/network/commands.ts";
import { LeaseSearch, SEARCH_PATIENCE_MS } from "../../init/network/dhcp-search.ts";
import { leaseAfter } from "../../init/network/lease.ts";
import { isKernelsOwn } from "../../init/network/monitor.ts";
import { hostsFile, resolvConf } from "../../init/network/name-files.ts";
import { EMPTY_PLAN, planNetwork } from "../../init/network/plan.ts";
import { expectedLeases, shortfalls, statusOf } from "../../init/network/status.ts";
import { chronyArguments, timeSources } from "../../init/network/time.ts";
import { BondMode, Network } from "../../proto/generated/index.ts";
import { FakeClock } from "../harness/supervision.ts";

function link(index, more = {}) {
  const mac = `52:54:00:00:00:0${index}`;
  const down = { enabled: false, carrier: false, mtu: 1500, maxMtu: 9000, addresses: [] };
  return { index, name: `eth${index}`, kind: "ethernet", mac, permanentMac: mac, ...down, ...more };
}
const up = (index, address, dynamic = false) =>
  link(index, { enabled: true, carrier: true, addresses: [{ address, length: 24, family: 4, dynamic }] });
const seen = (links, routes = []) => ({ links, routes });
const plan = (interfaces, observed, previous = EMPTY_PLAN, leases = new Map()) =>
  planNetwork(Network.create({ interfaces }), observed, leases, previous);
const commands = (interfaces, observed, ...more) => commandsFor(plan(interfaces, observed, ...more), observed);
const STATIC = { name: "eth0", addresses: ["192.0.2.10/24"] };
const LEASE = { dnsServers: ["192.0.2.1"], search: ["a.test"], timeServers: ["192.0.2.2"], mtu: 1400 };

t.test("by default only physical links that nobody else uses are raised", async (t) => {
  const observed = seen([link(0), link(1, { master: "br0" }), link(2, { name: "veth1", kind: "veth" })]);
  t.same(commands([], observed), ["link set dev eth0 up"]);
});

t.test("a kernel that is as planned needs no command", async (t) => {
  t.same(commands([STATIC], seen([up(0, "192.0.2.10")])), []);
});

t.test("a bond is made before its members join it, and a VLAN after its bond", async (t) => {
  const interfaces = [
    { name: "v7", vlan: { id: 7, link: "bond0" }, addresses: ["192.0.2.10/24"] },
    { name: "bond0", bond: { members: ["52-54-00-00-00-01", "eth5"], mode: BondMode.BOND_MODE_LACP } },
  ];
  t.same(commands(interfaces, seen([link(1)])), [
    "link add name bond0 type bond mode 802.3ad miimon 100",
    "link set dev eth1 down",
    "link set dev eth1 master bond0",
    "link set dev bond0 up",
    "link add link bond0 name v7 type vlan id 7",
    "link set dev v7 up",
    "address replace 192.0.2.10/24 dev v7 broadcast +",
  ]);
  t.match(plan(interfaces, seen([link(1)])).unmet, [/^waiting for the link eth5; this machine has eth1/]);
  t.same(commands(interfaces, seen([])), [], "nothing is made while the bond has no member");
});

t.test("a match chooses by driver, hardware address, PCI address or name, among the links that are free", async (t) => {
  const observed = seen([
    link(0, { driver: "igb", pci: "0000:01:00.0", otherNames: ["eno1"] }),
    link(1, { driver: "ixgbe", pci: "0000:02:00.0" }),
    link(2, { driver: "ixgbe", pci: "0000:02:00.1" }),
  ]);
  const raised = (...interfaces) => plan(interfaces, observed).links.map(({ name }) => name);
  for (const [match, names] of [
    [{ driver: "ixgbe" }, ["eth1", "eth2"]],
    [{ mac: "52:54:*:01" }, ["eth1"]],
    [{ pci: "02:00.1" }, ["eth2"]],
    [{ pci: "0000:0?:00.0" }, ["eth0", "eth1"]],
    [{ name: "eno*" }, ["eth0"]],
    [{ driver: "igb", pci: "0000:02:*" }, []],
    [{ physical: true }, ["eth0", "eth1", "eth2"]],
  ])
    t.same(raised({ match, dhcp: true }), names, JSON.stringify(match));
  const withAddress = { match: { driver: "ixgbe" }, addresses: STATIC.addresses };
  t.same(raised(withAddress), ["eth1"], "one address goes to one link");
  t.same(raised(withAddress, { name: "eth1" }).sort(), ["eth1", "eth2"], "a link that is named is not free");
  t.match(plan([{ match: { driver: "mlx*" } }], observed).unmet, [
    /waiting for .*mlx\*.*eth0 \(.* igb 0000:01:00\.0\)/,
  ]);
});

t.test("a bond is made with its options", async (t) => {
  const options = { lacpRate: "fast", hashPolicy: "layer3+4", monitorMs: 50, upDelayMs: 200, minLinks: 1 };
  const bond = { members: ["eth1"], mode: BondMode.BOND_MODE_LACP, ...options };
  t.equal(
    commands([{ name: "bond0", bond }], seen([link(1)]))[0],
    "link add name bond0 type bond mode 802.3ad miimon 50 lacp_rate fast xmit_hash_policy layer3+4 updelay 200 min_links 1",
  );
});

t.test("a route on the link goes before the gateway that it reaches", async (t) => {
  const routes = [{ to: "default", via: "198.51.100.1" }, { to: "198.51.100.1" }];
  t.same(commands([{ ...STATIC, routes }], seen([up(0, "192.0.2.10")])), [
    "route replace 198.51.100.1/32 dev eth0 metric 100 proto 157",
    "route replace 0.0.0.0/0 via 198.51.100.1 dev eth0 metric 100 proto 157",
  ]);
});

t.test("a gateway that only a lease reaches waits for the lease", async (t) => {
  const interfaces = [{ name: "eth0", dhcp: true, routes: [{ to: "203.0.113.0/24", via: "192.0.2.1" }] }];
  t.same(commands(interfaces, seen([link(0, { enabled: true })])), []);
  t.match(commands(interfaces, seen([up(0, "192.0.2.10", true)])), [/^route replace 203/]);
});

t.test("changed settings remove their own addresses and routes, and nobody else's", async (t) => {
  const route = { link: "eth0", to: "203.0.113.0/24", via: "", metric: 100 };
  const both = [up(0, "192.0.2.10"), up(0, "192.0.2.99")].flatMap(({ addresses }) => addresses);
  const observed = seen(
    [link(0, { enabled: true, addresses: both })],
    [
      { ...route, ours: true },
      { ...route, metric: 5, ours: false },
    ],
  );
  t.same(commands([{ name: "eth0", dhcp: true }], observed, plan([STATIC], observed)), [
    "route delete 203.0.113.0/24 dev eth0 metric 100 proto 157",
    "address delete 192.0.2.10/24 dev eth0",
  ]);
});

t.test("an address from DHCPv6 is removed even if it shows only after DHCPv6 was turned off", async (t) => {
  const without = seen([link(0, { enabled: true })]);
  const off = plan([{ name: "eth0" }], without, plan([{ name: "eth0", dhcp6: true }], without));
  const late = seen([
    link(0, { enabled: true, addresses: [{ address: "fd00::6", length: 128, family: 6, dynamic: true }] }),
  ]);
  t.same(commands([{ name: "eth0" }], late, off), ["address delete fd00::6/128 dev eth0"]);
  t.same(commands([{ name: "eth0" }], late), [], "on a link that never had it, the kernel's own addresses stay");
});

t.test("a lease sets the MTU unless the settings do", async (t) => {
  const rest = [seen([up(0, "192.0.2.10", true)]), EMPTY_PLAN, new Map([["eth0", LEASE]])];
  t.same(commands([], ...rest), ["link set dev eth0 mtu 1400"]);
  t.same(commands([{ name: "eth0", dhcp: true, mtu: 9000 }], ...rest), ["link set dev eth0 mtu 9000"]);
});

t.test("the external address is that of the link with the best default route", async (t) => {
  const links = [up(0, "192.0.2.10", true), up(1, "198.51.100.10", true)];
  const external = (observed) => statusOf(plan([], observed), observed).externalAddress;
  t.equal(external(seen(links)), "192.0.2.10");
  t.equal(external(seen(links, [{ link: "eth1", to: "0.0.0.0/0", via: "", metric: 1001 }])), "198.51.100.10");
});

t.test("there is no external address while a lease that would replace it is expected", async (t) => {
  const external = (interfaces, ...links) => {
    const [planned, observed] = [plan(interfaces, seen(links)), seen(links)];
    return statusOf(planned, observed, expectedLeases(planned, observed, interfaces.length > 0, new Map()))
      .externalAddress;
  };
  t.equal(external([STATIC, { name: "eth1", dhcp: true }], up(0, "192.0.2.10"), link(1)), "");
  t.equal(external([], up(0, "192.0.2.10", true), link(1)), "192.0.2.10", "a spare link is not waited for");
});

t.test("an unplugged link is a problem only if the settings list it", async (t) => {
  const observed = seen([up(0, "192.0.2.10", true), link(1)]);
  t.same(shortfalls(plan([], observed), observed, false, new Map()), []);
  t.match(shortfalls(plan([{ name: "eth1", dhcp: true }], observed), observed, true, new Map()), [
    /^eth1 has no carrier/,
  ]);
});

t.test("a DHCP server is blamed only once the client has asked it for long enough", async (t) => {
  const observed = seen([link(0, { enabled: true, carrier: true })]);
  const [clock, overdue] = [new FakeClock(), new Map()];
  const search = new LeaseSearch((outcome) => overdue.set("eth0", outcome), clock);
  const problemsAfter = async (line, ms) => {
    search.add(line);
    await clock.advance(ms);
    return shortfalls(plan([], observed), observed, false, overdue).join();
  };
  t.equal(await problemsAfter("dhcpcd-10.1.0 starting", 120_000), "", "a client that is slow to start");
  t.equal(await problemsAfter("eth0: soliciting a DHCP lease", SEARCH_PATIENCE_MS - 1), "");
  t.match(await problemsAfter("eth0: soliciting a DHCP lease", 1), /^no DHCP server has answered on eth0/);
  t.match(await problemsAfter("eth0: offered 192.0.2.10 from 192.0.2.1", 0), /has answered on eth0 but given no lease/);
  t.equal(await problemsAfter("eth0: carrier lost", 120_000), "");
  t.equal(await problemsAfter("eth0: soliciting a DHCP lease", 1000), "");
  t.equal(await problemsAfter("eth0: leased 192.0.2.10 for infinity", 120_000), "");
});

t.test("an address without a lifetime is a lease if the client says so, until the settings drop it", async (t) => {
  const observed = seen([up(0, "192.0.2.10")]);
  const leases = new Map([["eth0", leaseAfter(new Map([["new_ip_address", "192.0.2.10"]]), undefined)]]);
  t.equal(statusOf(plan([], observed), observed).externalAddress, "", "someone else's address");
  const leased = plan([], observed, EMPTY_PLAN, leases);
  t.equal(statusOf(leased, observed).externalAddress, "192.0.2.10");
  const pinned = plan([STATIC], observed, leased);
  t.same(commandsFor(pinned, observed), ["address delete 192.0.2.10/24 dev eth0"]);
  t.same(commands([STATIC], observed, pinned), [], "once it is back, it is the settings' own");
});

t.test("only well-formed names and addresses from the network reach a configuration file", async (t) => {
  const event = { new_ip_address: "x", new_domain_name_servers: "192.0.2.1 ;x", new_domain_search: "a.test $(b)" };
  const lease = leaseAfter(new Map(Object.entries(event)), undefined);
  t.equal(resolvConf(null, [lease]), "nameserver 192.0.2.1\nsearch a.test\n");
  t.equal(resolvConf({ servers: ["192.0.2.9"], search: [] }, [lease]), "nameserver 192.0.2.9\nsearch a.test\n");
  t.equal(resolvConf({ servers: [], search: [], noSearch: true }, [lease]), "nameserver 192.0.2.1\n");
  const hosts = new Map(Object.entries({ a: "192.0.2.1", "b\nc": "192.0.2.2", localhost: "192.0.2.3", d: "x" }));
  t.equal(hostsFile(hosts), "127.0.0.1 localhost\n::1 localhost\n192.0.2.1 a\n");
});

t.test("time comes from the settings, else a lease, else the pool; a sandbox never sets the clock", async (t) => {
  t.same(timeSources({ servers: ["a.test"] }, [LEASE], false), { servers: ["a.test"], origin: "settings" });
  t.same(timeSources(null, [LEASE], false), { servers: ["192.0.2.2"], origin: "lease" });
  t.same(timeSources(null, [], false), { servers: ["time.cloudflare.com"], origin: "pool" });
  t.equal(timeSources({ servers: [] }, [LEASE], false), undefined);
  t.equal(timeSources(null, [LEASE], true), undefined);
  t.ok(chronyArguments("f", true).includes("-x"));
});

t.test("only events that settings can concern cause a look at the links", async (t) => {
  const lines = {
    "multicast ff00::/8 dev eth0 table local proto kernel metric 256 pref medium": true,
    "fe80::/64 dev eth0 proto kernel metric 256 pref medium": true,
    "Deleted 3: eth0    inet6 fe80::34:7aff:fe0a:dbe1/64 scope link": true,
    "3: eth0    inet6 2001:db8::1/64 scope global nodad": false,
    "Deleted default via fe80::1 dev eth0 proto 157 metric 1024 pref medium": false,
    "3: eth0: <BROADCAST,MULTICAST,UP,LOWER_UP> mtu 1500 qdisc noqueue state UP": false,
  };
  for (const [line, ignored] of Object.entries(lines)) t.equal(isKernelsOwn(line), ignored, line);
});
