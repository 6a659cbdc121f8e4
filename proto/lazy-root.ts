// Builds protobufjs's types from a schema's JSON as they are asked for. A boot or a command needs few of the hundreds,
// and building them all would be the largest single cost of either.
import protobuf from "protobufjs";

interface Declaration {
  readonly nested?: Readonly<Record<string, Declaration>>;
  readonly fields?: Readonly<Record<string, { readonly type: string }>>;
  readonly values?: unknown;
  readonly methods?: unknown;
}

/** A value of this type names its message only at run time. */
const ANY = "google.protobuf.Any";

const isPackage = ({ fields, values, methods }: Declaration): boolean => !fields && !values && !methods;

export class LazyRoot {
  readonly #json: Declaration;
  readonly #root = new protobuf.Root();
  readonly #prepare: (added: protobuf.ReflectionObject) => void;

  /** `prepare` is given each declaration of a package once, when its types are resolved. */
  constructor(json: unknown, prepare: (added: protobuf.ReflectionObject) => void) {
    this.#json = json as Declaration;
    this.#prepare = prepare;
  }

  lookupType(name: string): protobuf.Type {
    return this.#with(this.#resolve([], name) ?? []).lookupType(name);
  }

  whole(): protobuf.Root {
    return this.#with([]);
  }

  #with(path: readonly string[]): protobuf.Root {
    const added: protobuf.ReflectionObject[] = [];
    this.#add(path, added);
    this.#root.resolveAll();
    for (const each of added) this.#prepare(each);
    return this.#root;
  }

  #at(path: readonly string[]): Declaration | undefined {
    const step = (parent: Declaration | undefined, name: string): Declaration | undefined =>
      parent?.nested && Object.hasOwn(parent.nested, name) ? parent.nested[name] : undefined;
    return path.reduce(step, this.#json);
  }

  /** The path of a name that is used in `scope`. The innermost declaration wins, and a scalar type has none. */
  #resolve(scope: readonly string[], name: string): string[] | undefined {
    const parts = name.split(".").filter(Boolean);
    for (let depth = name.startsWith(".") ? 0 : scope.length; depth >= 0; depth--) {
      const path = [...scope.slice(0, depth), ...parts];
      if (this.#at(path)) return path;
    }
    return undefined;
  }

  /** Adds the message or enum that holds `path`, or all of a package, with everything that they refer to. */
  #add(path: readonly string[], added: protobuf.ReflectionObject[]): void {
    const depth = path.findIndex((_, index) => !isPackage(this.#at(path.slice(0, index + 1)) ?? {}));
    if (depth < 0) {
      for (const name of Object.keys(this.#at(path)?.nested ?? {})) this.#add([...path, name], added);
      return;
    }
    const [own, name] = [path.slice(0, depth + 1), path[depth] as string];
    const parent = this.#root.define(own.slice(0, -1));
    if (parent.get(name)) return;
    parent.addJSON({ [name]: this.#at(own) as protobuf.AnyNestedObject });
    added.push(parent.get(name) as protobuf.ReflectionObject);
    if (own.join(".") === ANY) this.#add([], added);
    this.#addUsedBy(own, added);
  }

  #addUsedBy(path: readonly string[], added: protobuf.ReflectionObject[]): void {
    const { fields = {}, nested = {} } = this.#at(path) ?? {};
    for (const { type } of Object.values(fields)) {
      const used = Object.hasOwn(protobuf.types.basic, type) ? undefined : this.#resolve(path, type);
      if (used) this.#add(used, added);
    }
    for (const name of Object.keys(nested)) this.#addUsedBy([...path, name], added);
  }
}
