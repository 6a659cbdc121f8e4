import { ADDRESS_BITS, formatAddress, hasHostBits, parseAddress, parsePrefix } from "cairn-os/plugin/network";
import { excerpt } from "cairn-os/plugin/text";
import { movingAddressFault } from "../kubernetes-node/api.ts";

export interface Pool {
  readonly name: string;
  readonly addresses: readonly string[];
  readonly announce: "layer2" | "bgp";
}

export interface Range {
  readonly family: 4 | 6;
  readonly first: bigint;
  readonly last: bigint;
}

/** Reads FIRST-LAST, a prefix or one address. If it cannot, it gives the reason. */
export function parseRange(text: string): Range | string {
  const prefix = parsePrefix(text);
  const ends = text.split("-").map((part) => parseAddress(part.trim()));
  const [first, last] = prefix ? [prefix, prefix] : [ends[0], ends.at(-1)];
  if (!first || first.family !== last?.family || ends.length > 2) {
    return `"${excerpt(text)}" is neither a range such as 192.0.2.10-192.0.2.20 nor a prefix such as 192.0.2.0/28`;
  }
  if (prefix && hasHostBits(prefix)) return `"${text}" has host bits; give the first address of the prefix`;
  const { family } = first;
  const range = {
    family,
    first: first.value,
    last: prefix ? last.value + (1n << BigInt(ADDRESS_BITS[family] - prefix.length)) - 1n : last.value,
  };
  if (range.first > range.last) return `"${text}" ends before it begins`;
  if (range.last - range.first >= 1n << 16n) return `"${text}" has more than 65,536 addresses`;
  return (
    movingAddressFault(formatAddress(range.first, family)) ??
    movingAddressFault(formatAddress(range.last, family)) ??
    range
  );
}

export const rangesOf = ({ addresses }: Pool): Range[] =>
  addresses.map(parseRange).filter((range) => typeof range !== "string");

/** Returns a function that gives the pool of an address. */
export function poolFinder(pools: readonly Pool[]): (address: string) => Pool | undefined {
  const ranges = pools.flatMap((pool) => rangesOf(pool).map((range) => ({ pool, ...range })));
  return (text) => {
    const address = parseAddress(text);
    return ranges.find(
      ({ family, first, last }) => family === address?.family && first <= address.value && address.value <= last,
    )?.pool;
  };
}

/**
 * Those that end in .0 or .255 are left out, because some equipment takes them for a network's or its broadcast. So is
 * an IPv6 address that ends in 64 zeros, which stands for a network's routers.
 */
export function* usualAddresses(pool: Pool, wanted: 4 | 6): Generator<string> {
  const isSpecial = (value: bigint): boolean =>
    wanted === 4 ? [0n, 255n].includes(value & 0xffn) : value % 2n ** 64n === 0n;
  for (const { first, last } of rangesOf(pool).filter(({ family }) => family === wanted)) {
    for (let value = first; value <= last; value++) if (!isSpecial(value)) yield formatAddress(value, wanted);
  }
}
