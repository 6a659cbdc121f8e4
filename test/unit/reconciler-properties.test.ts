import assert from "node:assert/strict";
import { getEventListeners } from "node:events";
import fc from "fast-check";
import t from "tap";
import { abortable, sleep } from "../../init/runtime/clock.ts";
import { fakeReconciliation, rolePlugin } from "../harness/reconciliation.ts";
import { pending } from "../harness/supervision.ts";

const NAMES = ["a", "b", "c", "d", "e"];
const STOP_DEADLINE_MS = 10_000;
const SETTLE_MS = 900_000;

// The two longest are past the deadlines of a stop and of a drain.
const lag = fc.constantFrom(0, 0, 50, 700, 12_000, 40_000);
const specs = fc.tuple(
  ...NAMES.map((name, index) =>
    fc.record({
      name: fc.constant(name),
      needs: fc.subarray(NAMES.slice(0, index)),
      lags: fc.record({ start: lag, drain: lag, stop: lag, retire: lag }),
      failures: fc.record({ start: fc.nat(2), drain: fc.nat(1), retire: fc.nat(2) }),
    }),
  ),
);
const roles = fc.record(Object.fromEntries(NAMES.map((name) => [name, fc.constantFrom(1, 1, 1, 2, undefined)])));
const script = fc.array(
  fc.record({
    event: fc.oneof(
      { weight: 3, arbitrary: fc.record({ roles }) },
      { weight: 2, arbitrary: fc.record({ crash: fc.constantFrom(...NAMES) }) },
      { weight: 1, arbitrary: fc.constant({ roles: undefined }) },
    ),
    thenWait: fc.constantFrom(0, 60, 1000, 15_000, 100_000),
  }),
  { minLength: 3, maxLength: 15 },
);

/** Runs plugins that are slow and fail as their specs say, and keeps its own account of them. */
function simulate(all) {
  const live = new Map();
  const dirty = new Set();
  const faults = [];

  function plugin({ name, needs, lags, failures }) {
    const left = { ...failures };
    const work = async (scope, hook) => {
      await sleep(scope.signal, lags[hook], world.clock);
      if (left[hook]-- > 0) throw new Error(`${hook} failed`);
    };
    const begin = (scope, run, stopLag) => {
      if (live.has(name)) faults.push(`two runs of ${name} overlap`);
      live.set(name, run);
      scope.signal.addEventListener("abort", () => (run.stoppedAt = world.clock.now()));
      scope.defer(() => world.clock.delay(stopLag).then(() => void live.delete(name)));
    };
    return rolePlugin(name, needs, {
      async start(scope, context) {
        const run = { config: context.config, used: needs.map((need) => context[need]), crash: pending() };
        begin(scope, run, lags.stop);
        if (!world.unretired.has(name)) faults.push(`${name} started before that was recorded`);
        dirty.add(name);
        await work(scope, "start");
        context.provide(scope, { name }, run);
        scope.healthy();
        await abortable(scope.signal, run.crash.promise);
        throw new Error("crashed");
      },
      drain(scope) {
        const own = live.get(name);
        const holds = ({ stoppedAt = Infinity }) => world.clock.now() - stoppedAt < STOP_DEADLINE_MS;
        if ([...live.values()].some((run) => run.used?.includes(own) && holds(run))) {
          faults.push(`${name} was drained before its dependents were down`);
        }
        return work(scope, "drain");
      },
      async retire(scope) {
        begin(scope, {}, 0);
        await work(scope, "retire");
        dirty.delete(name);
      },
    });
  }
  // Listed dependents first, so that the order of the list cannot pass for the order of the needs.
  const world = { ...fakeReconciliation(all.map(plugin).reverse()), live, dirty, faults, roles: {} };
  return world;
}

async function play(world, steps) {
  for (const { event, thenWait } of steps) {
    if (event.crash) world.live.get(event.crash)?.crash?.resolve();
    else await world.assign(event.roles);
    world.roles = event.roles ?? world.roles;
    await world.clock.advance(thenWait);
  }
}

function holds(name, seed, check) {
  t.test(name, async (t) => {
    const property = fc.asyncProperty(specs, script, roles, async (all, steps, lastRoles) => {
      const world = simulate(all);
      await play(world, steps);
      await check(world, all, lastRoles);
      void world.supervisor.stop();
      await world.untilAllGone(SETTLE_MS);
      assert.deepEqual(world.faults, []);
      assert.deepEqual([...world.live.keys(), ...world.supervisor.tree(), ...world.services.offers.get()], []);
      assert.equal(world.clock.pending, 0, "timers are left");
      assert.equal(world.subscribers() + getEventListeners(world.root.signal, "abort").length, 0, "listeners are left");
    });
    await t.resolves(fc.assert(property, { seed, numRuns: 80 }));
  });
}

function assertSettled(world, all) {
  const wanted = [];
  for (const { name, needs } of all) {
    if (world.roles[name] && needs.every((need) => wanted.includes(need))) wanted.push(name);
    if (!world.roles[name]) assert.ok(!world.dirty.has(name), `${name} was not retired`);
  }
  assert.deepEqual([...world.live.keys()].sort(), wanted);
  assert.deepEqual(world.report().healthyRoles.sort(), wanted);
  for (const { name, needs } of all.filter(({ name }) => wanted.includes(name))) {
    const { config, used } = world.live.get(name);
    assert.equal(config, world.roles[name]);
    assert.ok(
      needs.every((need, index) => used[index] === world.live.get(need)),
      `${name} holds a stale service`,
    );
  }
  assert.equal(world.clock.pending, 0, "timers are left");
}

holds("under random failures and role changes no runs overlap, and a stop at any moment leaves nothing", 1, () => {});

holds(
  "the node settles on its last known roles, and a change then restarts only what it affects",
  2,
  async (world, all, next) => {
    await world.clock.advance(SETTLE_MS);
    assertSettled(world, all);
    const [before, previous] = [new Map(world.live), world.roles];
    await play(world, [{ event: { roles: next }, thenWait: SETTLE_MS }]);
    assertSettled(world, all);
    const affected = [];
    for (const { name, needs } of all) {
      if (next[name] !== previous[name] || needs.some((need) => affected.includes(need))) affected.push(name);
      else assert.equal(world.live.get(name), before.get(name), `${name} was restarted for nothing`);
    }
  },
);

holds("a shutdown at any moment ends, stops every plugin and begins to retire none", 3, async (world) => {
  const retiring = world.reconciler.states
    .get()
    .flatMap(({ plugin, state }) => (state === "retiring" ? plugin.name : []));
  const kept = [...world.dirty].filter((name) => !retiring.includes(name));
  let ended = false;
  void world.reconciler.shutDown(world.root.signal).then(() => (ended = true));
  await world.clock.advance(SETTLE_MS);
  assert.ok(ended);
  assert.deepEqual([...world.live.keys()], []);
  assert.ok(kept.every((name) => world.dirty.has(name)));
});
