import t from "tap";
import { backoffMs, STABLE_MS } from "../../init/runtime/backoff.ts";
import { abortable, sleep } from "../../init/runtime/clock.ts";
import { fakeSupervision, idle, pending } from "../harness/supervision.ts";

/** A runnable that is healthy until `fail()`. */
function breakable() {
  const control = {
    runs: 0,
    run(scope) {
      const failure = pending();
      control.runs++;
      control.fail = () => failure.reject(new Error("broken"));
      scope.healthy();
      return abortable(scope.signal, failure.promise);
    },
  };
  return control;
}

t.test("one dotted name identifies a runnable in its scope, the tree and the logs", async (t) => {
  const { root, clock, states, logged } = fakeSupervision();
  root.run("a", (scope) => {
    scope.run("b", (child) => {
      child.log.info(`I am ${child.name}`);
      return idle(child);
    });
    scope.done();
  });
  await clock.advance();
  t.strictSame(states(), { a: "done", "a.b": "healthy" });
  t.strictSame(logged("a.b"), ["I am a.b"]);
});

t.test("a name that is malformed or taken is refused, and is free again once its runnable is gone", async (t) => {
  const { root, clock, states } = fakeSupervision();
  const child = root.run("a", idle);
  for (const name of ["", "a.b", "A", "x".repeat(64)]) t.throws(() => root.run(name, idle), /cannot name a runnable/);
  t.throws(() => root.group({ b: idle, a: idle }), /already has a child named "a"/);
  t.equal(await child.stop(), true);
  root.group({ a: idle, b: idle });
  await clock.advance();
  t.strictSame(states(), { a: "healthy", b: "healthy" });
});

t.test("a runnable is healthy only when it says so, and its problem stays until then", async (t) => {
  const { root, clock, states, supervisor } = fakeSupervision();
  let own;
  root.run("a", (scope) => {
    own = scope;
    return pending().promise;
  });
  await clock.advance(60_000);
  t.same(states(), { a: "starting" });
  own.problem("no disk");
  t.same([states(), supervisor.problems()], [{ a: "unhealthy" }, ["a: no disk"]]);
  own.healthy();
  t.same([states(), supervisor.problems()], [{ a: "healthy" }, []]);
  own.problem("no link");
  own.done();
  t.same(supervisor.problems(), ["a: no link"]);
});

t.test("returning without done, or throwing anything at all, is a failure", async (t) => {
  const { root, clock, supervisor } = fakeSupervision();
  root.run("returns", () => {});
  root.run("text", () => Promise.reject("plain text"));
  root.run("bare", () => Promise.reject(Object.create(null)));
  root.run("silent", () => Promise.reject(new AggregateError([])));
  await clock.advance(100);
  t.strictSame(supervisor.problems(), [
    "returns: returned without being stopped or saying done",
    "text: plain text",
    "bare: [Object: null prototype] {}",
    "silent: AggregateError",
  ]);
  t.ok(supervisor.tree().every(({ restarts, state }) => restarts === 1 && state === "backoff"));
});

t.test("a failure restarts descendants and group siblings, never the parent or a lone sibling", async (t) => {
  const { root, clock, supervisor } = fakeSupervision();
  const [failing, sibling, lone, descendant] = [breakable(), breakable(), breakable(), breakable()];
  root.run("parent", (scope) => {
    const withChild = (own) => {
      own.run("descendant", descendant.run);
      return failing.run(own);
    };
    scope.group({ failing: withChild, sibling: sibling.run });
    scope.run("lone", lone.run);
    return idle(scope);
  });
  await clock.advance();
  failing.fail();
  await clock.advance();
  t.same(supervisor.problems(), ["parent.failing: broken"]);
  await clock.advance(100);
  t.same([failing.runs, sibling.runs, descendant.runs, lone.runs], [2, 2, 2, 1]);
  t.match(supervisor.tree().slice(0, 2), [{ restarts: 0 }, { restarts: 1, lastError: "broken" }]);
  t.same(supervisor.problems(), []);
});

t.test("clean-up runs in reverse once children and processes are gone, past one that throws", async (t) => {
  const { root, clock, logged } = fakeSupervision();
  const events = [];
  const child = root.run("a", (scope) => {
    scope.defer(() => events.push("first"));
    scope.defer(() => Promise.reject(new Error("jammed")));
    scope.defer(() => clock.delay(5).then(() => events.push("last")));
    scope.run("b", () => clock.delay(50).then(() => events.push("child")));
    const disown = scope.own({ pid: 7, kill() {}, exited: clock.delay(90).then(() => events.push("process")) });
    scope.defer(disown);
    scope.done();
  });
  await clock.advance();
  void child.stop();
  await clock.advance(100);
  t.strictSame(events, ["child", "process", "last", "first"]);
  t.strictSame(logged("a"), ["clean-up failed: jammed"]);
});

t.test("a scope that has ended starts nothing, and cleans up at once", async (t) => {
  const { root, clock } = fakeSupervision();
  let own;
  const child = root.run("a", (scope) => idle((own = scope)));
  await clock.advance();
  await child.stop();
  const events = [];
  t.throws(() => own.run("b", idle), /a is stopping/);
  own.defer(() => events.push("cleaned"));
  own.own({ pid: 7, exited: Promise.resolve(), kill: () => events.push("killed") });
  t.strictSame(events, ["cleaned", "killed"]);
});

t.test("a restart waits until the old subtree is gone, even past the deadline", async (t) => {
  const { root, clock, states } = fakeSupervision();
  const parent = breakable();
  const release = pending();
  root.run("a", (scope) => {
    scope.run("slow", (own) => release.promise.then(() => idle(own)));
    return parent.run(scope);
  });
  await clock.advance();
  parent.fail();
  await clock.advance(3_600_000);
  t.same([parent.runs, states()], [1, { a: "stopping", "a.slow": "stuck" }]);
  release.resolve();
  await clock.advance(100);
  t.same([parent.runs, states()], [2, { a: "healthy", "a.slow": "healthy" }]);
});

t.test("past its deadline a stuck runnable is named, its processes are killed, and shutdown goes on", async (t) => {
  const { root, clock, supervisor } = fakeSupervision();
  const killed = [];
  const stuck = (scope) => {
    scope.own({ pid: 7, exited: pending().promise, kill: () => killed.push(clock.now()) });
    return pending().promise;
  };
  root.run("parent", (scope) => {
    scope.run("stuck", stuck, { stopDeadlineMs: 2000 });
    scope.done();
  });
  root.run("well", idle);
  await clock.advance();
  t.ok(supervisor.ownsProcess(7));
  const stopped = supervisor.stop();
  await clock.advance(10_000);
  t.strictSame(await stopped, ["parent.stuck"]);
  t.equal(killed[0], 2000);
  t.same(supervisor.problems(), ["parent.stuck: did not stop by its deadline; its processes were killed"]);
});

t.test("a stuck parent is named beside its stuck child, and so is a clean-up that hangs", async (t) => {
  const { root, clock, supervisor } = fakeSupervision();
  root.run("a", (scope) => {
    scope.run("b", () => pending().promise);
    return pending().promise;
  });
  const child = root.run("c", (scope) => {
    scope.defer(() => pending().promise);
    scope.done();
  });
  await clock.advance();
  const stopped = supervisor.stop();
  await clock.advance(10_000);
  t.strictSame(await stopped, ["a", "a.b", "c"]);
  t.equal(await child.stop(), false);
});

t.test("a clean-up that hangs is named even when a slow child took the blame at the deadline", async (t) => {
  const { root, clock, states } = fakeSupervision();
  const child = root.run("a", (scope) => {
    scope.defer(() => pending().promise);
    scope.run("b", () => clock.delay(12_000));
    scope.done();
  });
  await clock.advance();
  void child.stop();
  await clock.advance(10_000);
  t.strictSame(states(), { a: "stopping", "a.b": "stuck" });
  await clock.advance(3000);
  t.strictSame(states(), { a: "stuck" });
});

t.test("a stop ends a backoff at once, and the root's clean-up runs last", async (t) => {
  const { root, clock, supervisor } = fakeSupervision();
  let left;
  root.defer(() => (left = supervisor.tree()));
  root.run("a", () => {});
  await clock.advance(50);
  t.strictSame(await supervisor.stop(), []);
  t.strictSame([left, clock.pending], [[], 0]);
});

/** The waits between the runs of a runnable that does `live` and then fails. */
async function waits(live, count, random = undefined) {
  const { root, clock } = fakeSupervision(random);
  const gaps = [];
  let ended;
  root.run("a", async (scope) => {
    if (ended !== undefined) gaps.push(clock.now() - ended);
    await live(scope, (ms) => sleep(scope.signal, ms, clock), gaps.length);
    ended = clock.now();
  });
  while (gaps.length < count) await clock.advance(STABLE_MS);
  return gaps.slice(0, count);
}

t.test("backoff doubles up to 15 s, and jitter takes off up to half", async (t) => {
  const fail = () => {};
  t.strictSame(await waits(fail, 10), [100, 200, 400, 800, 1600, 3200, 6400, 12_800, 15_000, 15_000]);
  t.strictSame(await waits(fail, 3, () => 0.5), [75, 150, 300]);
  t.equal(backoffMs(1e6, 0), 15_000);
});

t.test("backoff resets after stable health, and not after brief health or a long life without it", async (t) => {
  const thirdRun = (live) => waits((scope, wait, run) => run === 2 && live(scope, wait), 4);
  const healthyFor = (ms) => async (scope, wait) => {
    scope.healthy();
    await wait(ms);
    scope.problem("unwell");
    await wait(2 * STABLE_MS);
  };
  t.strictSame(await thirdRun(healthyFor(STABLE_MS)), [100, 200, 100, 200]);
  t.strictSame(await thirdRun(healthyFor(STABLE_MS - 1)), [100, 200, 400, 800]);
  t.strictSame(await thirdRun((_, wait) => wait(2 * STABLE_MS)), [100, 200, 400, 800]);
});

t.test("watchers of the tree see its last state", async (t) => {
  const { root, clock, supervisor, states } = fakeSupervision();
  let seen;
  supervisor.changed.subscribe(root.signal, () => (seen = states()));
  const child = root.run("a", idle);
  await clock.advance();
  t.strictSame(seen, { a: "healthy" });
  await child.stop();
  await clock.advance();
  t.strictSame(seen, {});
});
