import t from "tap";
import { runChaos } from "../chaos/run.ts";

t.test("under seeded faults no acknowledged write is lost, reads never go back, and health returns", async (t) => {
  const { history, violations } = await runChaos(t, { seed: 1, faults: 8, say: (line) => t.comment(line) });
  t.same(violations, []);
  const written = new Set(
    history
      .filter(({ kind, outcome }) => kind === "write" && outcome === "done")
      .map(({ register }) => register.split("-")[0]),
  );
  t.same([...written].sort(), ["configuration", "role", "via"], "and every kind of write was made");
});
