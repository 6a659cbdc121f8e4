import { defineSettings, setting, type Verdict } from "cairn-os/plugin";
import { movingAddressFault } from "../kubernetes-node/api.ts";
import { type Pool, parseRange, rangesOf } from "./pools.ts";

/** Each address that is in use on layer 2 costs a write to Kubernetes every second. */
const MAX_LAYER2_ADDRESSES = 256n;
const MAX_ASN = 2 ** 32 - 2;

function poolFaults(pools: readonly Pool[]): Verdict {
  const ranges = pools
    .flatMap((pool) => rangesOf(pool).map((range) => ({ pool, ...range })))
    .sort((a, b) => Number(a.first - b.first));
  const twice = pools.find(({ name }, index) => pools.findIndex((other) => other.name === name) < index);
  if (twice) return `two pools are named ${twice.name}`;
  for (const [index, { pool, first }] of ranges.entries()) {
    const before = ranges[index - 1];
    if (before && first <= before.last) return `addresses of ${before.pool.name} and of ${pool.name} overlap`;
  }
  const onLayer2 = ranges.filter(({ pool }) => pool.announce === "layer2");
  const count = onLayer2.reduce((sum, { first, last }) => sum + last - first + 1n, 0n);
  return (
    count > MAX_LAYER2_ADDRESSES &&
    `${count} addresses are on layer 2, over the limit of ${MAX_LAYER2_ADDRESSES}; use BGP`
  );
}

const range = setting.text({
  maxLength: 80,
  check(text) {
    const parsed = parseRange(text);
    return typeof parsed === "string" && parsed;
  },
});

const pool = setting.record(
  {
    name: setting.text({
      description: "What a Service gives as its annotation cairn.dev/pool.",
      required: true,
      maxLength: 63,
      check: (name) => !/^[a-z0-9][a-z0-9-]*$/.test(name) && 'use lower-case letters, digits and "-"',
    }),
    addresses: setting.list(range, {
      description: "Ranges such as 192.0.2.10-192.0.2.20, prefixes or single addresses, which nothing else uses.",
      maxItems: 32,
    }),
    announce: setting.choice(["layer2", "bgp"], {
      description: "Whether one worker at a time answers for an address, or all of them advertise it to routers.",
      default: "layer2",
    }),
  },
  { check: ({ addresses }) => ({ addresses: addresses.length === 0 && "a pool needs at least one" }) },
);

const peer = setting.record(
  {
    address: setting.text({
      description: "The router's address. It is told the addresses of that family.",
      required: true,
      check: movingAddressFault,
    }),
    asn: setting.integer({ description: "The router's AS number.", required: true, min: 1, max: MAX_ASN }),
    password: setting.text({
      description: "The session's TCP MD5 password, if it has one.",
      default: "",
      secret: true,
      maxLength: 80,
      check: (text) => !/^[ !#-~]*$/.test(text) && "it may hold only printable ASCII, and no double quote",
    }),
  },
  { identity: ["address"] },
);

const settings = defineSettings(
  "load_balancer",
  {
    pools: setting.list(pool, {
      description: "Where LoadBalancer Services get their addresses, in order. With none, Cairn gives out no address.",
      maxItems: 32,
      check: poolFaults,
    }),
    bgp: setting.group({
      asn: setting.integer({ description: "The workers' AS number.", scope: "node", min: 1, max: MAX_ASN }),
      peers: setting.list(peer, {
        description: "The routers to which each worker advertises the addresses of the BGP pools.",
        scope: "node",
        maxItems: 16,
        check: (peers) =>
          new Set(peers.map(({ address }) => address)).size < peers.length && "an address is given twice",
      }),
      hold_seconds: setting.integer({
        description: "How long a router goes on sending to a worker that has fallen silent.",
        default: 3,
        min: 3,
        max: 240,
      }),
    }),
  },
  {
    description: "Addresses for LoadBalancer Services.",
    check: ({ bgp }) => ({ "bgp.asn": bgp.peers.length > 0 && bgp.asn === undefined && "is needed with peers" }),
  },
);

export type LoadBalancerSettings = ReturnType<typeof settings.read>;

export default settings;
