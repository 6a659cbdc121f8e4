import { mkdtemp, readdir, readFile, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gunzipSync } from "node:zlib";
import t from "tap";
import { writeArchive } from "../../cli/support/archive.ts";
import { untilAborted } from "../../init/runtime/clock.ts";
import { poll, repeat, retry, waitingPause } from "../../init/runtime/retry.ts";
import { changes, Notifier, Value } from "../../init/runtime/value.ts";
import { replaceFile } from "../../lib/files/files.ts";
import { replaceUserFile } from "../../lib/files/user-file.ts";
import { oncePerTerm, whileLeading } from "../../plugins/curator/api.ts";
import { FakeClock, fakeSupervision, pending } from "../harness/supervision.ts";

const forever = () => new AbortController().signal;
const fail = (message) => Promise.reject(new Error(message));

t.test("a poll looks at once, pauses as it is told, and takes zero for a result", async (t) => {
  const [clock, answers, times] = [new FakeClock(), [undefined, false, undefined, 0], []];
  const check = () => answers[times.push(clock.now()) - 1];
  const result = poll(forever(), (pauses) => 10 * 2 ** pauses, check, clock);
  await clock.advance(1000);
  t.equal(await result, 0);
  t.strictSame(times, [0, 10, 30, 70]);
  await t.rejects(
    poll(forever(), 10, () => fail("broken"), clock),
    /broken/,
  );
});

t.test("a wait looks soon at first, less often when looks are slow, and never pauses long", async (t) => {
  t.ok(waitingPause(0, 1) < 100);
  for (const lookMs of [20, 200, 500]) t.ok(waitingPause(0, lookMs) >= 5 * lookMs, `after a look of ${lookMs} ms`);
  t.same([waitingPause(3_600_000, 0), waitingPause(0, 15_000)], [3000, 3000]);
});

t.test("a retry reports each failure and ends with the first success, even one without a result", async (t) => {
  const [clock, reported] = [new FakeClock(), []];
  const attempt = () => (clock.now() < 200 ? fail(`at ${clock.now()}`) : undefined);
  const result = retry(forever(), 100, attempt, ({ message }) => reported.push(message), clock);
  await clock.advance(200);
  t.equal(await result, undefined);
  t.strictSame(reported, ["at 0", "at 100"]);
  t.equal(clock.pending, 0);
});

t.test("a retry gives up when its handler throws, and does not report a failure after an abort", async (t) => {
  const giveUp = (error) => {
    throw new Error(`gave up: ${error.message}`);
  };
  await t.rejects(
    retry(forever(), 1, () => fail("refused"), giveUp),
    /gave up: refused/,
  );
  await t.rejects(
    retry(AbortSignal.abort(new Error("stopped")), 1, () => fail("cancelled"), giveUp),
    /stopped/,
  );
});

t.test("repeated work pauses from its end, whatever it returns, and leaves no timer when it is aborted", async (t) => {
  const [clock, stop, times] = [new FakeClock(), new AbortController(), []];
  const work = () => clock.delay(5).then(() => times.push(clock.now()));
  const ended = t.rejects(repeat(stop.signal, 100, work, clock), /stopped/);
  await clock.advance(250);
  stop.abort(new Error("stopped"));
  await ended;
  t.strictSame(times, [5, 110, 215]);
  t.equal(clock.pending, 0);
});

t.test("notifications that come while a reader is busy wake it once", async (t) => {
  const [clock, stop, notifier, seen] = [new FakeClock(), new AbortController(), new Notifier(), []];
  const read = async () => {
    for await (const _ of changes(stop.signal, notifier)) {
      seen.push(notifier.get());
      await clock.delay(10);
    }
  };
  const ended = t.rejects(read());
  await clock.advance(1);
  for (let count = 0; count < 3; count++) notifier.notify();
  await clock.advance(100);
  notifier.notify();
  await clock.advance(100);
  stop.abort();
  await ended;
  t.strictSame(seen, [0, 3, 4]);
});

function leadership(work) {
  const supervision = fakeSupervision();
  const terms = new Value(undefined);
  const child = supervision.root.run("leader", (scope) =>
    whileLeading(scope, terms, (term, signal) => work(term, signal, scope)),
  );
  const begin = async (name) => {
    const term = new AbortController();
    terms.set({ name, signal: term.signal });
    await supervision.clock.advance();
    return term;
  };
  return { ...supervision, child, begin };
}

t.test("a leader's work runs once in each term, and only after that of the last term has ended", async (t) => {
  const [started, cleanUp] = [[], pending()];
  const { clock, begin, supervisor } = leadership(async ({ name }, signal) => {
    started.push(name);
    if (name === "first") await untilAborted(signal).finally(() => cleanUp.promise);
  });
  (await begin("first")).abort();
  await begin("second");
  t.strictSame(started, ["first"]);
  cleanUp.resolve();
  await clock.advance(60_000);
  t.strictSame(started, ["first", "second"]);
  t.match(supervisor.tree(), [{ state: "healthy", restarts: 0 }]);
});

t.test("a leader's problem ends with its term, and its work ends with its scope", async (t) => {
  const signals = [];
  const { clock, begin, states, child } = leadership((_term, signal, scope) => {
    signals.push(signal);
    scope.problem("stuck");
    return untilAborted(signal);
  });
  const term = await begin("first");
  t.strictSame(states(), { leader: "unhealthy" });
  term.abort();
  await clock.advance();
  t.strictSame(states(), { leader: "healthy" });
  await begin("second");
  t.equal(signals[1].aborted, false);
  await child.stop();
  t.equal(signals[1].aborted, true);
});

t.test("an error during a term fails the runnable", async (t) => {
  const { begin, supervisor } = leadership(() => fail("broken"));
  await begin("first");
  t.match(supervisor.tree(), [{ state: "backoff", lastError: /broken/ }]);
});

t.test("what is loaded once in a term is loaded again after a failure, and in the next term", async (t) => {
  let loads = 0;
  const load = oncePerTerm(async () => (++loads === 1 ? fail("not yet") : loads));
  const [first, second] = [{}, {}];
  await t.rejects(load(first), /not yet/);
  t.strictSame(await Promise.all([load(first), load(first), load(second)]), [2, 2, 3]);
});

t.test("a file is replaced whole or not at all, and nothing is left beside it", async (t) => {
  const directory = await mkdtemp(join(tmpdir(), "cairn-replace-"));
  t.teardown(() => rm(directory, { recursive: true }));
  const [path, temporary] = [join(directory, "file"), join(directory, "unfinished")];
  await writeFile(path, "old");
  await t.rejects(
    replaceUserFile(path, (file) => file.writeFile("half").then(() => fail("cut off"))),
    /^cut off$/,
  );
  t.strictSame([await readFile(path, "utf8"), await readdir(directory)], ["old", ["file"]]);

  await writeFile(temporary, "what a power cut left", { mode: 0o600 });
  t.equal(await replaceFile(path, (file) => file.writeFile("new").then(() => 3), { temporary }), 3);
  t.strictSame([await readFile(path, "utf8"), await readdir(directory)], ["new", ["file"]]);
  t.equal((await stat(path)).mode & 0o777, 0o600);
  await t.rejects(
    replaceUserFile(join(directory, "missing", "file"), async () => {}),
    /its directory does not exist/,
  );
});

t.test("a support archive that fails half-way leaves the earlier one whole", async (t) => {
  const directory = await mkdtemp(join(tmpdir(), "cairn-archive-"));
  t.teardown(() => rm(directory, { recursive: true }));
  const path = join(directory, "support.tar.gz");
  t.equal(await writeArchive(path, "top", (add) => add("a.txt", "first text").then(() => 7)), 7);
  await t.rejects(
    writeArchive(path, "top", (add) => add("a.txt", "second text").then(() => fail("lost"))),
    /lost/,
  );
  t.match(gunzipSync(await readFile(path)).toString(), /top\/a\.txt.*first text/s);
  t.strictSame(await readdir(directory), ["support.tar.gz"]);
});
