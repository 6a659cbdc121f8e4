import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import fc from "fast-check";
import t from "tap";
import { parseAddress } from "../../lib/network/ip-address.ts";
import { run } from "../../local/host/programs.ts";
import { compile } from "../../plugins/kubernetes-network-policy/compiler.ts";
import { namespaceOf, podOf, policyOf } from "../../plugins/kubernetes-network-policy/objects.ts";
import { readPodLinks } from "../../plugins/kubernetes-network-policy/pod-links.ts";
import { rangesOf } from "../../plugins/kubernetes-network-policy/ranges.ts";
import { TABLES, transaction } from "../../plugins/kubernetes-network-policy/ruleset.ts";
import { scratch } from "../harness/machines.ts";
import { allows, NAMESPACES, POD_SHAPES, PORTS, policy, randomPolicies } from "../harness/policy-model.ts";

/** Pods take turns between two workers. */
const ends = POD_SHAPES.map(({ namespace, labels, ports }, index) => {
  const address = `10.128.${index % 2}.${2 + (index >> 1)}`;
  const pod = {
    metadata: { uid: `u${index}`, namespace, labels },
    spec: { containers: [{ ports }] },
    status: { podIP: address },
  };
  return { address, pod, worker: index % 2, link: `veth${index}` };
});
const OUTSIDE = { address: "10.70.0.1" };

function rulesetOf(policies, worker, known = ends) {
  const links = ends.flatMap((end) =>
    end.worker === worker ? { name: end.link, address: end.address, podUid: end.pod.metadata.uid } : [],
  );
  const cluster = {
    policies: policies.map(policyOf),
    pods: known.map(({ pod }) => podOf(pod)),
    namespaces: NAMESPACES.map(namespaceOf),
  };
  return compile(cluster, { prefix: `10.128.${worker}.0/24`, links });
}

/** Reads the rules as the kernel would. It throws at anything that it does not know. */
function verdict({ sets, chains }, rule, packet) {
  const number = (text) => (text.includes(".") ? parseAddress(text).value : BigInt(text));
  const within = (value, range) =>
    number(range.split("-")[0]) <= number(value) && number(value) <= number(range.split("-").at(-1));
  const steps = [
    [/^ip daddr \. th dport @(\S+) /, (set) => sets.get(set).elements.has(`${packet.daddr} . ${packet.port}`)],
    [/^ip (.addr) @(\S+) /, (field, set) => [...sets.get(set).elements].some((each) => within(packet[field], each))],
    [/^ip (.addr) (!= )?(\S+) /, (field, not, address) => (packet[field] === address) !== Boolean(not)],
    [/^meta l4proto (\d+) /, (protocol) => ({ 6: "TCP", 17: "UDP", 132: "SCTP" })[protocol] === packet.protocol],
    [/^th dport (\S+) /, (range) => within(`${packet.port}`, range)],
  ];
  for (const [pattern, test] of steps) {
    const [text, ...parts] = pattern.exec(rule) ?? [];
    if (text) return test(...parts) ? verdict({ sets, chains }, rule.slice(text.length), packet) : undefined;
  }
  if (rule === "accept" || rule === "counter name denied drop") return rule === "accept";
  const [, chain] = /^(?:jump|goto) (\S+)$/.exec(rule);
  return chains.get(chain).reduce((found, each) => found ?? verdict({ sets, chains }, each, packet), undefined);
}

function passes(rulesets, { from, to, protocol, port, source = from.address }) {
  const packet = { saddr: source, daddr: to.address, protocol, port };
  const side = (direction, { link, worker }) => {
    const rule = link ? rulesets[worker].verdicts[direction].get(link) : "accept";
    return rule !== undefined && verdict(rulesets[worker] ?? {}, rule, packet);
  };
  return side("egress", from) && side("ingress", to);
}

const connections = [...ends, OUTSIDE].flatMap((from) =>
  [...ends, OUTSIDE].flatMap((to) =>
    ["TCP", "UDP", "SCTP"].flatMap((protocol) => PORTS.map((port) => ({ from, to, protocol, port }))),
  ),
);

t.test("the rules pass exactly the connections that an independent model allows", async (t) => {
  const outcomes = { true: 0, false: 0 };
  const agrees = (policies) => {
    const rulesets = [0, 1].map((worker) => rulesetOf(policies, worker));
    return connections.every((connection) => {
      const expected = allows(policies, connection);
      outcomes[expected]++;
      return passes(rulesets, connection) === expected;
    });
  };
  fc.assert(fc.property(randomPolicies, agrees), { seed: 13, numRuns: 400 });
  t.ok(Math.min(outcomes.true, outcomes.false) > 10_000, "both outcomes are common");
});

const ELSEWHERE = [policy("green", "any", { podSelector: {}, policyTypes: ["Ingress"] })];

t.test("a pod that is not known yet is closed, and none can send from another's address", async (t) => {
  const connection = { from: ends[0], to: ends[1], protocol: "TCP", port: 8080 };
  const known = [0, 1].map((worker) => rulesetOf(ELSEWHERE, worker));
  t.equal(passes(known, connection), true);
  t.equal(passes(known, { ...connection, source: ends[2].address }), false);
  t.equal(passes([rulesetOf(ELSEWHERE, 0, ends.slice(1)), known[1]], connection), false);
  t.equal(passes([known[0], rulesetOf(ELSEWHERE, 1, [ends[0]])], connection), false);
});

t.test("an address on the node belongs to the pod that has its link, whatever the API still says", async (t) => {
  const former = { pod: { ...ends[2].pod, metadata: { uid: "gone", namespace: "red", labels: { app: "old" } } } };
  const ingress = [{ from: [{ podSelector: { matchLabels: { app: "old" } } }] }];
  const policies = [policy("red", "p", { podSelector: {}, policyTypes: ["Ingress"], ingress })];
  const rulesets = [rulesetOf(policies, 0, [...ends, former])];
  t.equal(passes(rulesets, { from: ends[2], to: ends[0], protocol: "TCP", port: 8080 }), false);
});

t.test("a series of changes leaves the kernel's table as loading it whole would", async (t) => {
  const series = fc
    .sample(randomPolicies, { seed: 5, numRuns: 12 })
    .map((policies, index) => rulesetOf(policies, 0, ends.slice(index % 3)));
  const contentAfter = async (texts) => {
    for (const [index, text] of texts.entries()) await writeFile(join(scratch, `${index}.nft`), text);
    const script = `${texts.map((_, index) => `nft -f ${scratch}/${index}.nft`).join("; ")}; nft list table ${TABLES[4]}`;
    const blocks = (await run(["unshare", "--net", "sh", "-ec", script])).match(/^\t\w+ .*?^\t\}/gms);
    return blocks
      .map((block) =>
        block.startsWith("\tchain")
          ? block
          : block
              .split(/[\s,{}]+/)
              .sort()
              .join(" "),
      )
      .sort();
  };
  const changes = series.map((ruleset, index) => transaction(series[index - 1], ruleset));
  for (const [index, ruleset] of series.entries()) {
    t.same(await contentAfter(changes.slice(0, index + 1)), await contentAfter([transaction(undefined, ruleset)]));
    t.equal(transaction(ruleset, structuredClone(ruleset)), "");
  }
});

t.test("a block is read as Kubernetes reads it", async (t) => {
  t.same(rangesOf({ cidr: "0.0.010.9/24", except: ["0.0.10.0/25", "0.0.10.255/32"] }), [[2688n, 2814n]]);
  t.same(rangesOf({ cidr: "2001:db8::/32" }), []);
  t.same(rangesOf({ cidr: "::100/120", except: ["::100/121"] }, 6), [[0x180n, 0x1ffn]]);
});

t.test("a CNI result that is half written is passed over", async (t) => {
  const directory = join(scratch, "results");
  const result = {
    interfaces: [{ name: "veth1" }, { name: "eth0", sandbox: "/x" }],
    ips: [{ address: "10.128.0.2/24" }],
  };
  const text = JSON.stringify({ cniArgs: [["K8S_POD_UID", "u"]], result });
  await mkdir(directory);
  await writeFile(join(directory, "cairn-a-eth0"), text);
  await writeFile(join(directory, "cairn-b-eth0"), text.slice(0, 40));
  t.same(await readPodLinks(directory), [{ name: "veth1", address: "10.128.0.2", podUid: "u" }]);
});
