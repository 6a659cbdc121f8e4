import { getEventListeners } from "node:events";
import { setImmediate as nextTurn } from "node:timers/promises";
import t from "tap";
import { changes, derive, until, Value, watch } from "../../init/runtime/value.ts";
import { counted } from "../harness/supervision.ts";

const forever = () => new AbortController().signal;

t.test("a listener hears each change until its signal aborts, and never an equal value", async (t) => {
  const value = new Value("a", (a, b) => a.toLowerCase() === b.toLowerCase());
  const stop = new AbortController();
  const heard = [];
  value.subscribe(stop.signal, (news) => heard.push(news));
  value.subscribe(AbortSignal.abort(), () => heard.push("too late"));
  for (const next of ["A", "b", "B"]) value.set(next);
  value.update((last) => `${last}c`);
  stop.abort();
  value.set("d");
  t.strictSame(heard, ["b", "bc"]);
});

t.test("a listener that another ends is not called, and none is left with a stale value", async (t) => {
  const value = new Value(0);
  const stop = new AbortController();
  const heard = [];
  value.subscribe(forever(), () => {
    stop.abort();
    value.set(2);
  });
  value.subscribe(stop.signal, () => heard.push("ended"));
  value.subscribe(forever(), (news) => heard.push(news));
  value.set(1);
  t.strictSame([...new Set(heard)], [2]);
});

t.test("a watcher gets the current value, and a slow one only the latest after that", async (t) => {
  const value = new Value(0);
  const reader = watch(forever(), value);
  t.equal((await reader.next()).value, 0);
  for (const next of [1, 2, 3]) value.set(next);
  t.equal((await reader.next()).value, 3);
  const waiting = reader.next();
  t.equal(await Promise.race([waiting, nextTurn("nothing new")]), "nothing new");
  value.set(4);
  t.equal((await waiting).value, 4);
});

t.test("a wait ends with what it picked, even zero, and leaves no listener", async (t) => {
  const value = new Value(undefined);
  const source = counted(value);
  const signal = forever();
  const picked = until(signal, source, (held) => held);
  for (const next of [false, 0]) {
    await nextTurn();
    value.set(next);
  }
  t.equal(await picked, 0);
  t.same([source.subscribers(), getEventListeners(signal, "abort").length], [0, 0]);
});

t.test("an abort ends a wait with its reason, and frees the sources of a reader that never returns", async (t) => {
  const source = counted(new Value(false));
  const stop = new AbortController();
  const waiting = until(stop.signal, source, (held) => held);
  await changes(stop.signal, source).next();
  t.equal(source.subscribers(), 2);
  stop.abort(new Error("enough"));
  await t.rejects(waiting, /enough/);
  t.equal(source.subscribers(), 0);
  await t.rejects(watch(stop.signal, source).next(), /enough/);
});

t.test("a derived value follows all its sources until its signal aborts", async (t) => {
  const [a, b] = [new Value(1), new Value(2)];
  const stop = new AbortController();
  const larger = derive(stop.signal, [a, b], () => Math.max(a.get(), b.get()));
  const heard = [larger.get()];
  larger.subscribe(forever(), (news) => heard.push(news));
  a.set(0);
  a.set(5);
  b.set(6);
  stop.abort();
  b.set(7);
  t.strictSame(heard, [2, 5, 6]);
});
