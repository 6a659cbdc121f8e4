import { getEventListeners } from "node:events";
import t from "tap";
import { abortable, settlesWithin, sleep, withDeadline } from "../../init/runtime/clock.ts";
import { Mutex } from "../../init/runtime/mutex.ts";
import { FakeClock, pending } from "../harness/supervision.ts";

const waits = {
  sleep: (signal, clock) => sleep(signal, 100, clock),
  withDeadline: (signal, clock) => withDeadline(signal, 500, "it", (own) => sleep(own, 100, clock), clock),
};

for (const [name, wait] of Object.entries(waits)) {
  t.test(`${name} leaves no timer or listener, whether it ends or is aborted`, async (t) => {
    const clock = new FakeClock();
    const stop = new AbortController();
    const left = () => clock.pending + getEventListeners(stop.signal, "abort").length;
    await Promise.all([wait(stop.signal, clock), clock.advance(100)]);
    t.equal(left(), 0);
    const waiting = wait(stop.signal, clock);
    stop.abort(new Error("enough"));
    await t.rejects(waiting, /enough/);
    await t.rejects(wait(stop.signal, clock), /enough/);
    t.equal(left(), 0);
  });
}

t.test("a deadline names what was awaited, and aborts work that ignores it", async (t) => {
  const clock = new FakeClock();
  let given;
  const work = (signal) => {
    given = signal;
    return pending().promise;
  };
  const late = withDeadline(new AbortController().signal, 1500, "the disk", work, clock);
  await Promise.all([t.rejects(late, /gave up after 1.5 s waiting for the disk/), clock.advance(1500)]);
  t.ok(given.aborted);
});

t.test("work that fails after its waiter has gone is no stray error", async (t) => {
  const work = pending();
  await t.rejects(abortable(AbortSignal.abort(new Error("enough")), work.promise), /enough/);
  work.reject(new Error("late"));
  await new FakeClock().advance();
});

t.test("settling in time counts a failure too", async (t) => {
  const clock = new FakeClock();
  const works = [clock.delay(99), Promise.reject(new Error("broken")), clock.delay(101)];
  const answers = Promise.all(works.map((work) => settlesWithin(100, work, clock)));
  await clock.advance(200);
  t.strictSame(await answers, [true, true, false]);
});

t.test("a mutex runs work in order of arrival, past a failure", async (t) => {
  const clock = new FakeClock();
  const mutex = new Mutex();
  const outcomes = Promise.allSettled([
    mutex.run(() => clock.delay(50).then(() => clock.now())),
    mutex.run(() => Promise.reject(new Error("broken"))),
    mutex.run(() => clock.delay(1).then(() => clock.now())),
  ]);
  await clock.advance(100);
  t.match(await outcomes, [{ value: 50 }, { status: "rejected" }, { value: 51 }]);
});
