import protobuf from "protobufjs";
import { LazyRoot } from "./lazy-root.ts";

/** A message as it may be written: any field may be left out, and a 64-bit integer may be a number. */
export type Init<T> = T extends Uint8Array
  ? Uint8Array
  : T extends protobuf.Long
    ? protobuf.Long | number
    : T extends readonly (infer Item)[]
      ? readonly Init<Item>[]
      : T extends object
        ? { readonly [Key in keyof T]?: Init<T[Key]> | undefined }
        : T;

/**
 * Reads and writes one message type. A decoded message keeps its defaults on its prototype and the fields that this
 * version does not know in a hidden property, so `{ ...message }` loses both: to change one, `create` a copy of it
 * and assign to that.
 */
export interface Codec<T> {
  readonly name: string;
  /** The protobufjs type, for work that walks the fields. */
  readonly type: protobuf.Type;
  encode(message: Init<T>): Buffer;
  decode(bytes: Uint8Array): T;
  /** A whole message that shares nothing with the argument. */
  create(message?: Init<T>): T;
}

/**
 * protobufjs reads an unset member of a oneof as its type's zero, and unset bytes as an array. The generated types
 * promise null and bytes. A type's constructor takes these on when it is first needed; making all of them slows a boot.
 */
function setPromisedDefaults(type: protobuf.ReflectionObject): void {
  if (!(type instanceof protobuf.Type)) return;
  for (const nested of type.nestedArray) setPromisedDefaults(nested);
  for (const field of type.fieldsArray) {
    if (field.partOf) field.resolve().defaultValue = null;
    else if (field.type === "bytes" && !field.repeated && !field.map) field.resolve().defaultValue = Buffer.alloc(0);
  }
}

/** protobufjs writes half a surrogate pair as bytes that are not UTF-8, and then refuses to read the whole message. */
class WellFormedWriter extends protobuf.BufferWriter {
  override string(text: string): protobuf.Writer {
    return super.string((text as string & { toWellFormed(): string }).toWellFormed());
  }
}

/** Builds each message's type on its first use. */
export class Schema {
  readonly #root: LazyRoot;

  constructor(json: unknown) {
    this.#root = new LazyRoot(json, setPromisedDefaults);
  }

  get root(): protobuf.Root {
    return this.#root.whole();
  }

  codec<T>(name: string): Codec<T> {
    let found: protobuf.Type | undefined;
    const type = (): protobuf.Type => {
      found ??= this.#root.lookupType(name);
      return found;
    };
    const encode = (message: Init<T>): Buffer => {
      const bytes = type()
        .encode(message as object, new WellFormedWriter())
        .finish();
      return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
    };
    const decode = (bytes: Uint8Array): T => {
      const reader = protobuf.Reader.create(bytes);
      reader.discardUnknown = false;
      return type().decode(reader) as T;
    };
    return {
      name,
      get type() {
        return type();
      },
      encode,
      decode,
      create: (message = {} as Init<T>) => decode(encode(message)),
    };
  }
}
