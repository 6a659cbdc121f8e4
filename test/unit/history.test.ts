import t from "tap";
import { violationsIn } from "../chaos/history.ts";

const write = (value, began, ended, more = {}) => ({
  register: "r",
  kind: "write",
  value,
  began,
  ended,
  outcome: "done",
  ...more,
});
const read = (value, began, ended) => write(value, began, ended, { kind: "read" });
const unknown = { outcome: "unknown" };

t.test("the fault suite's checker accepts what one correct copy could have answered", async (t) => {
  const histories = [
    [read("", 0, 1), write("a", 2, 3), read("a", 4, 5)],
    [write("a", 0, 10), read("", 1, 2), read("a", 3, 4)],
    [write("a", 0, 1, unknown), write("b", 2, 3), read("b", 4, 5), read("a", 6, 7)],
    [write("a", 0, 1, { base: "", ...unknown }), write("b", 2, 3, { base: "" })],
    [write("a", 0, 1), write("", 2, 3), read("", 4, 5)],
  ];
  for (const history of histories) t.same(violationsIn(history), []);
});

t.test("it finds a lost write, a read that goes back, a stale write and an invented value", async (t) => {
  const cases = [
    [[write("a", 0, 1), write("b", 2, 3), read("a", 4, 5)], /acknowledged write was lost/],
    [[write("a", 0, 10), read("a", 1, 2), read("", 3, 4)], /reads went backwards/],
    [[write("a", 0, 1, unknown), read("a", 2, 3), write("b", 4, 5), read("a", 6, 7)], /acknowledged write was lost/],
    [[write("a", 0, 1, { base: "" }), write("b", 2, 3, { base: "" })], /stale write landed/],
    [[read("a", 0, 1), write("a", 2, 3)], /never written/],
  ];
  for (const [history, fault] of cases) t.match(violationsIn(history), { length: 1, 0: fault });
});
