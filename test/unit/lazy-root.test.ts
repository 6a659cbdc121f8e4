import { isDeepStrictEqual } from "node:util";
import protobuf from "protobufjs";
import t from "tap";
import json from "../../proto/generated/schema.json";
import { LazyRoot } from "../../proto/lazy-root.ts";

const typesIn = (namespace) =>
  (namespace.nestedArray ?? []).flatMap((each) => [...(each instanceof protobuf.Type ? [each] : []), ...typesIn(each)]);
const fieldsOf = (type) =>
  type.fieldsArray.map((field) => [field.name, field.resolvedType?.fullName, field.packed, !!field.hasPresence]);
const lazy = (schema) => new LazyRoot(schema, () => {});

t.test("each message is the same whether it is built first, after others or with all the rest", async (t) => {
  const types = typesIn(protobuf.Root.fromJSON(json).resolveAll());
  const shared = lazy(json);
  const differingIn = (rootOf) =>
    types
      .filter((type) => !isDeepStrictEqual(fieldsOf(rootOf().lookupType(type.fullName)), fieldsOf(type)))
      .map(({ fullName }) => fullName);
  t.ok(types.length > 200);
  t.same([differingIn(() => lazy(json)), differingIn(() => shared)], [[], []]);
});

t.test("a message brings only what it refers to, unless it has a field that can hold any message", async (t) => {
  const { root } = protobuf.parse(`syntax = "proto3"; package a;
    message Unused {} message Item {} message Open { google.protobuf.Any any = 1; }
    message List { message Item { List rest = 1; } map<string, Item> items = 1; }`);
  const schema = root.addJSON(protobuf.common.get("google/protobuf/any.proto").nested).toJSON();
  const builtWith = (name) => typesIn(lazy(schema).lookupType(name).root).map(({ fullName }) => fullName);
  t.same(builtWith("a.List"), [".a.List", ".a.List.Item"]);
  t.ok(builtWith("a.Open").includes(".a.Unused"));
  t.throws(() => builtWith("a.Missing"), /no such type/);
});
