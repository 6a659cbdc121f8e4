import { ADDRESS_BITS, parsePrefix } from "cairn-os/plugin/network";
import type { IpBlock } from "./objects.ts";
import type { Family } from "./ruleset.ts";

export type Range = readonly [first: bigint, last: bigint];

/** The API server has checked the text. Like Kubernetes, this takes host bits, and reads leading zeros as decimal. */
function rangeOf(cidr: string, family: Family): Range | undefined {
  const prefix = parsePrefix(cidr.replace(/(?<=^|[./])0+(?=\d+([./]|$))/g, ""));
  if (prefix?.family !== family) return undefined;
  const size = 1n << BigInt(ADDRESS_BITS[family] - prefix.length);
  const first = prefix.value - (prefix.value % size);
  return [first, first + size - 1n];
}

/** A block's addresses of one family, as ranges that do not overlap. */
export function rangesOf({ cidr, except = [] }: IpBlock, family: Family = 4): Range[] {
  const whole = rangeOf(cidr, family);
  if (!whole) return [];
  const holes = except.map((each) => rangeOf(each, family)).filter((hole) => hole !== undefined);
  const ranges: Range[] = [];
  let next = whole[0];
  for (const [first, last] of holes.sort((a, b) => Number(a[0] - b[0]))) {
    if (first > next) ranges.push([next, first - 1n]);
    if (last >= next) next = last + 1n;
  }
  return next <= whole[1] ? [...ranges, [next, whole[1]]] : ranges;
}
