import t from "tap";
import { createRegistry } from "../../init/registry/registry.ts";
import { reportOf } from "../../init/registry/report.ts";
import { Services } from "../../init/registry/services.ts";
import { rolePlugin as plugin } from "../harness/reconciliation.ts";

const role = (name, ...requires) => plugin(name, [], { role: { requires } });
const offering = (name, service) => plugin(name, [], { provides: [{ name: service }] });

for (const [fault, plugins, message] of [
  ["a name used twice", [offering("a", "x"), offering("a", "y")], 'two plugins are named "a"'],
  ["a name that the tree cannot hold", [plugin("a.b", [])], '"a.b" cannot name a plugin'],
  ["a service with two providers", [offering("a", "x"), offering("b", "x")], '"b" and "a" both provide "x"'],
  ["a service that init provides", [offering("a", "clock")], '"a" and "init" both provide "clock"'],
  ["an unmet need", [plugin("a", ["x"])], '"a" needs "x", which nothing provides'],
  [
    "a need that hides part of the context",
    [plugin("a", ["config"]), plugin("config", [])],
    'needs "config", which is taken',
  ],
  ["a plugin that needs itself", [plugin("a", ["a"])], "plugins need each other: a -> a"],
  ["a cycle of needs", [plugin("a", ["b"]), plugin("b", ["c"]), plugin("c", ["b"])], "each other: b -> c -> b"],
  ["a requirement that is no role", [role("a", "b"), plugin("b", [])], '"a" requires "b", which is not a role'],
  ["a cycle of roles", [role("a", "b"), role("b", "a")], "roles require each other: a -> b -> a"],
]) {
  t.test(`the registry refuses ${fault}, by name`, async (t) => {
    t.throws(() => createRegistry(plugins, [{ name: "clock" }]), { message });
  });
}

t.test("the registry names every fault at once", async (t) => {
  t.throws(() => createRegistry([plugin("a", ["x"]), role("b", "y")], []), /needs "x".*requires "y"/);
});

t.test("a diamond of needs is no cycle, and the order of the list does not matter", async (t) => {
  const plugins = [plugin("d", ["b", "c", "clock"]), plugin("b", ["a"]), plugin("c", ["a"]), role("a")];
  const { dependents, roles } = createRegistry(plugins, [{ name: "clock" }]);
  t.strictSame(Object.fromEntries(dependents), { a: ["b", "c"], b: ["d"], c: ["d"], d: [] });
  t.strictSame([...roles.keys()], ["a"]);
});

t.test("a service has one provider at a time, and goes with its signal", async (t) => {
  const services = new Services();
  const stop = new AbortController();
  const store = { name: "store" };
  services.provide(stop.signal, store, 1);
  t.throws(() => services.provide(new AbortController().signal, store, 2), /"store" is already provided/);
  t.equal(services.use(store), 1);
  stop.abort(new Error("stopped"));
  t.throws(() => services.provide(stop.signal, store, 3), /stopped/);
  t.throws(() => services.use(store), /"store" is not running on this node/);
});

t.test("a report keeps to the limits of a heartbeat, with faults first", async (t) => {
  const waiting = Array(20).fill({ name: "a", state: "waiting", waitingFor: "b" });
  const { problems } = reportOf(waiting, ["x".repeat(600)]);
  t.strictSame([problems.length, problems[0].length, problems[1]], [16, 512, "a is waiting for b"]);
});
