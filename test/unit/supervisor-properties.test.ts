import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import fc from "fast-check";
import t from "tap";
import { abortable } from "../../init/runtime/clock.ts";
import { Value } from "../../init/runtime/value.ts";
import { counted, fakeSupervision, pending } from "../harness/supervision.ts";

// The longest is past the stop deadline.
const lag = fc.constantFrom(0, 0, 30, 400, 12_000);
const { shape } = fc.letrec((tie) => ({
  shape: fc.record({
    stopLag: lag,
    cleanUpLag: lag,
    process: fc.constantFrom("none", "obeys", "must be killed"),
    grouped: fc.boolean(),
    children: fc.oneof({ maxDepth: 2 }, fc.constant([]), fc.array(tie("shape"), { minLength: 1, maxLength: 3 })),
  }),
}));
const events = fc.array(
  fc.record({
    action: fc.constantFrom("throw", "throw", "return", "stop a child"),
    target: fc.nat(),
    thenWait: fc.constantFrom(0, 10, 100, 1000, 20_000),
  }),
  { minLength: 3, maxLength: 20 },
);

/** Runs a tree of the given shape, and keeps its own account of what is alive. */
function simulate(top) {
  const world = { ...fakeSupervision(), live: new Map(), faults: [], pids: [] };
  const { clock, live, faults } = world;
  world.value = counted(new Value(0));

  function startProcess(scope, kind) {
    const exit = pending();
    const pid = world.pids.push(true);
    const disown = scope.own({ pid, exited: exit.promise, kill });
    function kill() {
      world.pids[pid - 1] = false;
      disown();
      exit.resolve();
    }
    if (kind === "obeys") scope.signal.addEventListener("abort", kill, { once: true });
    return () => world.pids[pid - 1];
  }

  const runnable = (spec, parent) => async (scope) => {
    const run = { scope, spec, parent, end: pending(), children: [] };
    if (live.has(scope.name)) faults.push(`two generations of ${scope.name} overlap`);
    if (parent && live.get(parent.scope.name) !== parent) faults.push(`${scope.name} started without its parent`);
    live.set(scope.name, run);
    const isRunning = spec.process === "none" ? () => false : startProcess(scope, spec.process);
    scope.defer(async () => {
      if (!run.returned) faults.push(`${scope.name} was cleaned up while it ran`);
      if (isRunning()) faults.push(`the process of ${scope.name} outlived it`);
      if ([...live.values()].some((other) => other.parent === run)) faults.push(`a child outlived ${scope.name}`);
      await clock.delay(spec.cleanUpLag);
      live.delete(scope.name);
    });
    world.value.subscribe(scope.signal, () => {});
    const members = spec.children.map((child, index) => [`c${index}`, runnable(child, run)]);
    const groups = spec.grouped && members.length > 0 ? [members] : members.map((member) => [member]);
    run.children = groups.map((group) => ({ handle: scope.group(Object.fromEntries(group)), group }));
    scope.healthy();
    try {
      await abortable(scope.signal, run.end.promise);
    } finally {
      if (scope.signal.aborted) await clock.delay(spec.stopLag);
      run.returned = true;
    }
  };
  world.root.run("top", runnable(top, undefined));
  return world;
}

const isBelow = (run, ancestor) => run !== undefined && (run === ancestor || isBelow(run.parent, ancestor));
const running = ({ live }) => [...live.values()].filter(({ scope }) => !scope.signal.aborted);

async function apply(world, { action, target, thenWait }) {
  const before = running(world);
  const victim = before[target % before.length];
  if (victim && action === "stop a child") {
    void victim.children.pop()?.handle.stop();
  } else if (victim) {
    if (action === "throw") victim.end.reject(new Error("broken"));
    else victim.end.resolve();
    await world.clock.advance();
    const group = victim.parent?.spec.grouped ? before.filter(({ parent }) => parent === victim.parent) : [victim];
    for (const run of before) {
      const affected = group.some((member) => isBelow(run, member));
      assert.equal(run.scope.signal.aborted, affected, `${run.scope.name} after ${victim.scope.name} failed`);
    }
  }
  await world.clock.advance(thenWait);
}

async function stopAndCheck(world) {
  let stopped = false;
  void world.supervisor.stop().then(() => (stopped = true));
  await world.clock.advance(11_000, () => stopped);
  assert.ok(stopped, "the stop outlasted its deadline");
  await world.untilAllGone(200_000);
  assert.deepEqual(world.faults, []);
  assert.deepEqual([...world.live.keys(), ...world.supervisor.tree()], []);
  assert.equal(world.clock.pending, 0, "timers are left");
  assert.equal(world.value.subscribers(), 0, "subscriptions are left");
  assert.equal(getEventListeners(world.root.signal, "abort").length, 0, "listeners are left");
  assert.ok(world.pids.every((alive, index) => !alive && !world.supervisor.ownsProcess(index + 1)));
}

function holds(name, seed, afterEvents) {
  t.test(name, async (t) => {
    const property = fc.asyncProperty(shape, events, async (top, script) => {
      const world = simulate(top);
      await world.clock.advance();
      for (const event of script) await apply(world, event);
      await afterEvents(world);
      await stopAndCheck(world);
    });
    await t.resolves(fc.assert(property, { seed, numRuns: 100 }));
  });
}

holds("under random failures no generations overlap, and a stop at any moment leaves nothing", 1, () => {});

holds("once failures cease, all that was not stopped is healthy again and no timer runs", 2, async (world) => {
  await world.clock.advance(300_000);
  const wanted = running(world).flatMap(({ scope, children }) =>
    children.flatMap(({ group }) => group.map(([name]) => `${scope.name}.${name}`)),
  );
  assert.deepEqual(world.states(), Object.fromEntries(["top", ...wanted].map((name) => [name, "healthy"])));
  assert.equal(world.clock.pending, 0, "timers are left");
});
