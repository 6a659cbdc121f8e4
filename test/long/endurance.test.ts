// A thousand faults, from four seeds. Most of a run is waiting, so two go side by side, each with slower clients.
import t from "tap";
import { outputOf, startProgram } from "../harness/cairnctl.ts";

/** Kubernetes needs far longer to come to rest, so the run that has it is shorter. */
const RUNS = [
  ["--seed=2", "--faults=100", "--application"],
  ["--seed=3", "--faults=270"],
  ["--seed=4", "--faults=315"],
  ["--seed=5", "--faults=315"],
];

t.jobs = 2;
for (const flags of RUNS) {
  t.test(`no fault loses a write or leaves the cluster unwell: ${flags.join(" ")}`, async (t) => {
    // Each has a process of its own, because a rotation replaces the owner key in the configuration directory.
    const args = ["test/script.mjs", "test/chaos/main.ts", "--client-pause=800", ...flags];
    const summary = await outputOf(startProgram(process.execPath, args).ended);
    console.error(`# ${flags[0]}: ${summary.trim()}`);
    t.match(summary, new RegExp(`^${flags[1].split("=")[1]} faults, [1-9]\\d* writes .* 0 violations`));
  });
}
