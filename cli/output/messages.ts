import protojson from "protobufjs/ext/protojson.js";
import { type Codec, toMillis } from "../../lib/formats/protobuf.ts";
import type { Timestamp } from "../../proto/generated/index.ts";

export type Json = Record<string, unknown>;

/** A message as canonical protobuf JSON. */
export function toJson<T extends object>(codec: Codec<T>, message: T): Json {
  return protojson.toJson(codec.type, message);
}

export function formatTime(time: Timestamp | null): string {
  return time ? new Date(toMillis(time)).toISOString() : "-";
}

/** A flat message with every field, also one that is false or empty, for lists that scripts and selectors read. */
export function withAllFields<T extends object>({ type }: Codec<T>, message: T): Json {
  return Object.fromEntries(type.fieldsArray.map(({ name }) => [name, Reflect.get(message, name)]));
}
