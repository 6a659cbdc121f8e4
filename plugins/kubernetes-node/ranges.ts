import {
  ADDRESS_BITS,
  contains,
  formatAddress,
  hasHostBits,
  type IpPrefix,
  isLinkLocal,
  isUnicast,
  parseAddress,
  parsePrefix,
} from "cairn-os/plugin/network";
import { excerpt } from "cairn-os/plugin/text";

export const DEFAULT_POD_RANGE = "10.128.0.0/11";
export const DEFAULT_SERVICE_RANGE = "10.96.0.0/16";
export const NODE_PREFIX_LENGTH = 24;
const LINK_LOCAL = "169.254.0.0";

/** A node's IPv6 prefix is the part of the IPv6 range with the number of its IPv4 prefix, in this many bits. */
const NODE_BITS = 16;
export const MAX_PREFIXES = 2 ** NODE_BITS;

export interface Ranges {
  readonly podRange: string;
  readonly serviceRange: string;
  readonly extraPodRanges?: readonly string[];
  readonly podRangeV6?: string | undefined;
  readonly serviceRangeV6?: string | undefined;
}

const given = (...ranges: (string | undefined)[]): string[] => ranges.filter((range) => range !== undefined);

/** The IPv4 ranges in the order in which they are given out. */
export const podRangesV4 = ({ podRange, extraPodRanges = [] }: Ranges): string[] => [podRange, ...extraPodRanges];
export const podRangesOf = (ranges: Ranges): string[] => given(...podRangesV4(ranges), ranges.podRangeV6);
export const serviceRangesOf = ({ serviceRange, serviceRangeV6 }: Ranges): string[] =>
  given(serviceRange, serviceRangeV6);

function parsed(range: string): IpPrefix {
  const prefix = parsePrefix(range);
  if (!prefix) throw new Error(`"${excerpt(range)}" is not a range`);
  return prefix;
}

export function isWithin(range: string, text: string): boolean {
  const address = parseAddress(text);
  return address !== undefined && contains(parsed(range), address);
}

function rangeCause(range: string, shortest: number, longest: number, family: 4 | 6): string | undefined {
  const prefix = parsePrefix(range);
  const example = family === 4 ? DEFAULT_SERVICE_RANGE : `fd00:10::/${shortest < 64 ? 48 : 112}`;
  if (prefix?.family !== family) return `is not an IPv${family} range, such as ${example}`;
  if (prefix.length < shortest || prefix.length > longest) return `must have a length from /${shortest} to /${longest}`;
  const hostBits = BigInt(ADDRESS_BITS[family] - prefix.length);
  if (hasHostBits(prefix))
    return `has host bits; the range begins at ${formatAddress((prefix.value >> hostBits) << hostBits, family)}`;
  if (range !== `${prefix.text}/${prefix.length}`) return `must be written ${prefix.text}/${prefix.length}`;
  const reserved = !isUnicast(prefix) || isLinkLocal(prefix) || isWithin(range, LINK_LOCAL);
  return reserved ? "holds loopback, link-local or multicast addresses" : undefined;
}

export function rangeFault(range: string, shortest: number, longest: number, family: 4 | 6 = 4): string | undefined {
  const cause = rangeCause(range, shortest, longest, family);
  return cause && `"${excerpt(range)}" ${cause}`;
}

export function overlap(first: string, second: string): boolean {
  return contains(parsed(first), parsed(second)) || contains(parsed(second), parsed(first));
}

/** Why a node cannot have this address in a cluster with these ranges, if it cannot. */
export function addressClash(ranges: Ranges, address: string): string | undefined {
  const [pods, services] = [podRangesOf, serviceRangesOf].map((list) =>
    list(ranges).find((each) => isWithin(each, address)),
  );
  if (pods) return `its address ${address} is inside the pod range ${pods}`;
  return services && `its address ${address} is inside the service range ${services}`;
}

/** A range's first address: the API's in the service range, and the node's own in a node's prefix. */
export function firstAddress(range: string): string {
  const { value, family } = parsed(range);
  return formatAddress(value + 1n, family);
}

/** The IPv6 prefix of the node that has this IPv4 prefix. Undefined if pods have no IPv6, or the prefix is unknown. */
export function prefixV6Of(ranges: Ranges, prefix: string): string | undefined {
  const [all, own] = [podRangesV4(ranges), parsed(prefix)];
  const at = all.findIndex((range) => contains(parsed(range), own));
  if (!ranges.podRangeV6 || at < 0) return undefined;
  const earlier = all.slice(0, at).reduce((sum, range) => sum + prefixCount(range), 0);
  const index = BigInt(earlier) + ((own.value - parsed(all[at] ?? "").value) >> BigInt(32 - NODE_PREFIX_LENGTH));
  const { value, length } = parsed(ranges.podRangeV6);
  return `${formatAddress(value + (index << BigInt(128 - length - NODE_BITS)), 6)}/${length + NODE_BITS}`;
}

/** The range's tenth address, which is where other clusters have their kube-dns Service. */
export function dnsServiceAddress(serviceRange: string): string {
  return formatAddress(parsed(serviceRange).value + 10n);
}

/** How many nodes a pod range has room for. */
export function prefixCount(podRange: string): number {
  return 2 ** (NODE_PREFIX_LENGTH - parsed(podRange).length);
}

/** The first prefix of a pod range that is not taken. */
export function freePrefix(podRange: string, taken: ReadonlySet<string>): string | undefined {
  const { value } = parsed(podRange);
  for (let index = 0, count = prefixCount(podRange); index < count; index++) {
    const prefix = `${formatAddress(value + (BigInt(index) << BigInt(32 - NODE_PREFIX_LENGTH)))}/${NODE_PREFIX_LENGTH}`;
    if (!taken.has(prefix)) return prefix;
  }
  return undefined;
}

/** Why nodes cannot answer for this address in turn, if they cannot. */
export function movingAddressFault(text: string): string | undefined {
  const address = parseAddress(text);
  if (!address) return `"${excerpt(text)}" is not an IP address`;
  if (address.text !== text) return `write it as ${address.text}`;
  return isUnicast(address) && !isLinkLocal(address)
    ? undefined
    : `${text} is a loopback, link-local or multicast address`;
}
