import t from "tap";
import { LogTree, MAX_LINE } from "../../init/runtime/log-tree.ts";

const ALL = { prefix: "", level: "debug" };
const messages = (entries) => entries.map(({ message }) => message);
const info = (message) => ({ level: "info", message });

t.test("entries are read in order by dotted prefix, level and tail", async (t) => {
  const logs = new LogTree();
  logs.logger("a").debug("1");
  logs.logger("a.b").warn("2");
  logs.logger("ab").info("3");
  logs.logger("a").fatal("4");
  for (const [query, expected] of [
    [{}, "1234"],
    [{ prefix: "a" }, "124"],
    [{ prefix: "a.b" }, "2"],
    [{ level: "warn" }, "24"],
    [{ prefix: "a", tail: 2 }, "24"],
    [{ tail: 0 }, ""],
    [{ tail: 9 }, "1234"],
  ]) {
    t.equal(messages(logs.read({ ...ALL, ...query })).join(""), expected, JSON.stringify(query));
  }
  t.strictSame(logs.names(), ["a", "a.b", "ab"]);
});

t.test("fields are kept as JSON and cannot change an entry's name, level or message", async (t) => {
  const logs = new LogTree();
  const log = logs.logger("a");
  log.child({ peer: 1 }).info({ level: 60, runnable: "b", msg: "other" }, "%s", "100% sure");
  log.info({}, "none");
  log.error(new Error("broken"));
  const [first, second, third] = logs.read(ALL);
  t.has(first, { name: "a", level: "info", message: "100% sure" });
  t.strictSame(JSON.parse(first.fields), { peer: 1, level: 60, runnable: "b", msg: "other" });
  t.has(second, { message: "none", fields: "" });
  t.match(third, { message: "broken", fields: /"stack"/ });
});

t.test("an overlong message is cut, and overlong fields are still JSON", async (t) => {
  const logs = new LogTree();
  logs.logger("a").info({ text: '"'.repeat(1e6) }, "x".repeat(1e6));
  const [{ message, fields }] = logs.read(ALL);
  t.equal(message, `${"x".repeat(MAX_LINE)} [cut]`);
  t.match(JSON.parse(fields).cut, /^\{"text"/);
  t.ok(fields.length < MAX_LINE + 16);
});

t.test("a noisy runnable pushes out only its own history", async (t) => {
  const logs = new LogTree();
  logs.append("quiet", info("once"));
  for (let line = 0; line < 20_000; line++) logs.append("noisy", info(`${line}`));
  const noisy = logs.read({ ...ALL, prefix: "noisy" });
  t.ok(noisy.length > 1000 && noisy.length < 3000, `${noisy.length} lines are kept`);
  t.equal(noisy.at(-1).message, "19999");
  t.strictSame(messages(logs.read({ ...ALL, prefix: "quiet" })), ["once"]);
});

t.test("of too many names, those silent for longest are forgotten", async (t) => {
  const logs = new LogTree();
  for (let index = 0; index < 1000; index++) for (const name of [`n${index}`, "busy"]) logs.append(name, info("x"));
  t.equal(logs.names().length, 256);
  t.strictSame(
    ["n0", "n999", "busy"].filter((name) => logs.names().includes(name)),
    ["n999", "busy"],
  );
});

t.test("a follower gets the backlog and then what matches, with no gap or repeat, until it aborts", async (t) => {
  const logs = new LogTree();
  const stop = new AbortController();
  logs.append("a", info("1"));
  const reader = logs.follow(stop.signal, { ...ALL, prefix: "a" });
  const backlog = reader.next();
  logs.append("a", info("2"));
  logs.append("b", info("other"));
  t.strictSame(messages((await backlog).value.entries), ["1"]);
  t.strictSame(messages((await reader.next()).value.entries), ["2"]);
  const waiting = reader.next();
  setImmediate(() => logs.append("a.b", info("3")));
  t.strictSame(messages((await waiting).value.entries), ["3"]);
  stop.abort(new Error("enough"));
  await t.rejects(reader.next(), /enough/);
});

t.test("a slow reader holds at most 1 MiB, is told what it lost, and costs a quick one nothing", async (t) => {
  const logs = new LogTree();
  const [slow, quick] = [0, 1].map(() => logs.follow(new AbortController().signal, ALL));
  await Promise.all([slow.next(), quick.next()]);
  let received = 0;
  for (let line = 0; line < 3000; line++) {
    logs.append("a", info(`${line} `.padEnd(4000, "x")));
    received += (await quick.next()).value.entries.length;
  }
  const { entries, dropped } = (await slow.next()).value;
  t.equal(received, 3000);
  t.equal(dropped + entries.length, 3000);
  t.ok(messages(entries).join("").length <= 1024 * 1024);
  t.match(entries.at(-1).message, /^2999 /);
  logs.append("a", info("next"));
  t.equal((await slow.next()).value.dropped, 0);
});
