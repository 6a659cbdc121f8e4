import t from "tap";
import { allocate } from "../../plugins/kubernetes-load-balancer/allocation.ts";
import { CLASS, CONDITION } from "../../plugins/kubernetes-load-balancer/services.ts";
import settings from "../../plugins/kubernetes-load-balancer/settings.ts";
import { kubernetesSettings } from "../../plugins/kubernetes-node/settings.ts";

const POOLS = [
  { name: "first", addresses: ["10.0.0.254-10.0.1.1"], announce: "layer2" },
  { name: "second", addresses: ["192.0.2.9"], announce: "bgp" },
];
const has = (address) => ({ ingress: [address], conditions: [{ type: CONDITION, status: "True" }] });
const NODE = (address) => (address === "10.0.0.254" ? "the node m1" : undefined);

for (const [promise, given, expected, { pools = POOLS, otherUse = () => undefined } = {}] of [
  [
    "pools are used in order, without .255 and .0",
    [{}, {}, {}, {}],
    ["10.0.0.254", "10.0.1.1", "192.0.2.9", "PoolExhausted"],
  ],
  ["a Service keeps its address", [{}, has("10.0.0.254")], ["10.0.1.1", "10.0.0.254"]],
  [
    "a request comes before an older Service without one",
    [{}, { requestedAddress: "10.0.0.254" }],
    ["10.0.1.1", "10.0.0.254"],
  ],
  [
    "a request takes nobody's address",
    [{ requestedAddress: "10.0.1.1" }, has("10.0.1.1")],
    ["AddressInUse", "10.0.1.1"],
  ],
  ["a new request moves a Service", [{ ...has("10.0.1.1"), requestedAddress: "10.0.1.0" }], ["10.0.1.0"]],
  [
    "a request outside the pools is refused",
    [{ requestedAddress: "10.9.9.9" }, { requestedAddress: "x" }],
    ["AddressNotInPool", "AddressNotInPool"],
  ],
  [
    "a pool can be asked for",
    [{ ...has("10.0.1.1"), requestedPool: "second" }, { requestedPool: "third" }],
    ["192.0.2.9", "NoPool"],
  ],
  ["of two with one address the older keeps it", [has("10.0.1.1"), has("10.0.1.1")], ["10.0.1.1", "10.0.0.254"]],
  ["another class is left alone", [{ class: "example.com/lb" }, { class: CLASS }], [undefined, "10.0.0.254"]],
  [
    "another balancer's address is left alone, and not given twice",
    [{ ingress: ["10.0.0.254"] }, {}],
    [undefined, "10.0.1.1"],
  ],
  [
    "a node's address is given to nobody",
    [{}, { requestedAddress: "10.0.0.254" }],
    ["10.0.1.1", "AddressInUse"],
    { otherUse: NODE },
  ],
  ["without pools only Cairn's own addresses are touched", [{}, has("10.0.1.1")], [undefined, "NoPool"], { pools: [] }],
]) {
  t.test(promise, async (t) => {
    const services = given.map((fields, index) => ({
      metadata: { namespace: "default", name: `s${9 - index}`, creationTimestamp: `2026-01-0${index + 1}` },
      ...{ ingress: [], conditions: [], ...fields },
    }));
    const outcomes = allocate({ services, pools, otherUse });
    t.same(
      services.map((service) => outcomes.get(service)?.address ?? outcomes.get(service)?.reason),
      expected,
    );
  });
}

t.test("settings that could not work are refused, with the cause", async (t) => {
  const pool = (...addresses) => ({ name: "a", addresses });
  const peers = (fields) => ({ "bgp.asn": 1, "bgp.peers": [{ address: "10.0.0.1", asn: 2, ...fields }] });
  const faults = (section, values) => {
    const stored = Object.entries(values).map(([path, value]) => [`${section.path}.${path}`, JSON.stringify(value)]);
    return section
      .faults({ settings: Object.fromEntries(stored) })
      .map(({ cause }) => cause)
      .join();
  };
  t.equal(faults(settings, { pools: [pool("10.0.0.0/25", "10.0.1.1 - 10.0.1.9")], ...peers({}) }), "");
  for (const [values, cause] of [
    [{ pools: [pool()] }, /needs at least one/],
    [{ pools: [pool("10.0.0.9-10.0.0.1")] }, /ends before it begins/],
    [{ pools: [pool("10.0.0.1/24")] }, /host bits/],
    [{ pools: [pool("10.0.0.1-2001:db8::1")] }, /neither|famil/],
    [{ pools: [pool("169.254.0.0/28")] }, /link-local/],
    [{ pools: [pool("10.0.0.0/8")] }, /more than 65,536/],
    [{ pools: [pool("10.0.0.0/23")] }, /512 addresses are on layer 2/],
    [{ pools: [pool("10.0.0.1"), pool("10.0.0.2")] }, /two pools are named a/],
    [{ pools: [pool("10.0.0.0/28"), { name: "b", addresses: ["10.0.0.15"] }] }, /of a and of b overlap/],
    [{ "bgp.peers": peers({})["bgp.peers"] }, /is needed with peers/],
    [peers({ password: 'x"; protocol' }), /no double quote/],
  ]) {
    t.match(faults(settings, values), cause);
  }
  t.match(faults(kubernetesSettings, { api_address: "10.96.0.5" }), /inside the pod range or the service range/);
  t.match(faults(kubernetesSettings, { api_address: "api.example" }), /not an IP address/);
});
