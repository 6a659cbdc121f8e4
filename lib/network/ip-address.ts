// Node checks and spells addresses; this file turns them into numbers. ipaddr.js would spare only `valueOf4` and
// `valueOf6`, would be loaded at every boot, and reads "::1.2.3.4" as "::ffff:1.2.3.4", which is another address.
import { isIP, SocketAddress } from "node:net";

export interface IpAddress {
  readonly family: 4 | 6;
  /** The one spelling that the kernel's tools print. */
  readonly text: string;
  readonly value: bigint;
}

export interface IpPrefix extends IpAddress {
  readonly length: number;
}

export const ADDRESS_BITS = { 4: 32, 6: 128 } as const;

function valueOf4(text: string): bigint {
  return text.split(".").reduce((value, part) => (value << 8n) | BigInt(part), 0n);
}

function valueOf6(text: string): bigint {
  const groupsOf = (half: string): bigint[] =>
    (half ? half.split(":") : []).flatMap((group) =>
      group.includes(".") ? [valueOf4(group) >> 16n, valueOf4(group) & 0xffffn] : [BigInt(`0x${group}`)],
    );
  const [head = [], tail = []] = text.split("::").map(groupsOf);
  const zeros = Array<bigint>(8 - head.length - tail.length).fill(0n);
  return [...head, ...zeros, ...tail].reduce((value, group) => (value << 16n) | group, 0n);
}

/** Reads an address. A zone is refused, and so are leading zeros in IPv4, which some programs take for octal. */
export function parseAddress(text: string): IpAddress | undefined {
  const family = text.includes("%") ? 0 : isIP(text);
  if (family === 4) return { family, text, value: valueOf4(text) };
  if (family !== 6) return undefined;
  return { family, text: new SocketAddress({ address: text, family: "ipv6" }).address, value: valueOf6(text) };
}

/** Reads `address/length`. The address may have host bits. */
export function parsePrefix(text: string): IpPrefix | undefined {
  const [, base = "", length] = /^([^/]+)\/(0|[1-9]\d{0,2})$/.exec(text) ?? [];
  const address = parseAddress(base);
  return address && Number(length) <= ADDRESS_BITS[address.family] ? { ...address, length: Number(length) } : undefined;
}

export function formatAddress(value: bigint, family: 4 | 6 = 4): string {
  if (family === 4) return [24n, 16n, 8n, 0n].map((shift) => (value >> shift) & 0xffn).join(".");
  const address = value
    .toString(16)
    .padStart(32, "0")
    .replace(/(.{4})(?!$)/g, "$1:");
  return new SocketAddress({ address, family: "ipv6" }).address;
}

/** The family of an address or a prefix that is known to be valid. */
export const familyOf = (text: string): 4 | 6 => (text.includes(":") ? 6 : 4);

export function formatPrefix({ text, length }: Pick<IpPrefix, "text" | "length">): string {
  return `${text}/${length}`;
}

export function hasHostBits({ family, value, length }: IpPrefix): boolean {
  return value % (1n << BigInt(ADDRESS_BITS[family] - length)) !== 0n;
}

export function contains(prefix: IpPrefix, address: IpAddress): boolean {
  const hostBits = BigInt(ADDRESS_BITS[prefix.family] - prefix.length);
  return prefix.family === address.family && prefix.value >> hostBits === address.value >> hostBits;
}

export function isLinkLocal({ family, value }: IpAddress): boolean {
  return family === 4 ? value >> 16n === 0xa9fen : value >> 118n === 0x3fan;
}

/** Whether one machine on a network can have the address: it is not unspecified, loopback, multicast or mapped. */
export function isUnicast({ family, value }: IpAddress): boolean {
  if (family === 6) return value >> 48n !== 0n && value >> 120n !== 0xffn;
  const first = value >> 24n;
  return first !== 0n && first !== 127n && first >> 4n !== 14n && value !== 0xffffffffn;
}

/** A route's destination: a prefix, one address, or "default", which takes its family from the gateway. */
export function parseDestination(to: string, via: string): IpPrefix | undefined {
  if (to === "default") return parsePrefix(via.includes(":") ? "::/0" : "0.0.0.0/0");
  const address = parseAddress(to);
  return address ? { ...address, length: ADDRESS_BITS[address.family] } : parsePrefix(to);
}

/** Reads a hardware address written with colons, with dashes or as 5254.0012.3456, and gives the kernel's form. */
export function parseMac(text: string): string | undefined {
  if (!/^([\da-f]{2}([:-])([\da-f]{2}\2){4}[\da-f]{2}|([\da-f]{4}\.){2}[\da-f]{4})$/i.test(text)) return undefined;
  return text
    .toLowerCase()
    .match(/[\da-f]{2}/g)
    ?.join(":");
}
