import type { Long } from "protobufjs";
import protojson from "protobufjs/ext/protojson.js";
import { type Codec, toMillis, toNumber } from "../lib/protobuf.ts";
import type { Timestamp } from "../proto/generated/index.ts";

export type Json = Record<string, unknown>;

/** A message as canonical protobuf JSON. */
export function toJson<T extends object>(codec: Codec<T>, message: T): Json {
  return protojson.toJson(codec.type, message);
}

/** An enum's value without its prefix, for a table. A newer node may send one that has no name here. */
export function shortName(names: Readonly<Record<number, string>>, value: number): string {
  const prefix = names[0]?.replace(/UNSPECIFIED$/, "") ?? "";
  const name = names[value] ?? String(value);
  return name.startsWith(prefix) ? name.slice(prefix.length) : name;
}

export function formatTime(time: Timestamp | null): string {
  return time ? new Date(toMillis(time)).toISOString() : "-";
}

export function formatMebibytes(bytes: Long | number): string {
  return `${(toNumber(bytes) / 2 ** 20).toFixed(1)} MiB`;
}
