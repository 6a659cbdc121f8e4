import t from "tap";
import { BARE_INIT, evaluate, reaches, waitUntilUp } from "../harness/bare-machines.ts";
import { cairnctl, outputOf } from "../harness/cairnctl.ts";
import { testCluster, waitFor } from "../harness/machines.ts";

const cluster = await testCluster(t, { init: BARE_INIT, name: "lab" });
const [a, b] = [await cluster.addMachine(), await cluster.addMachine()];
await cluster.recordNode(b.name, { nodeId: "cairn-ab12", hostname: "rack" });
await waitUntilUp(cluster, a, b);

const local = (...args) => outputOf(cairnctl("local", ...args));
const states = async () =>
  JSON.parse(await local("list", "-o", "json")).map(({ power, isolated }) => [power, isolated]);

t.test("faults are set by hostname or ID prefix, listed, and lifted with --all", async (t) => {
  t.equal(await local("isolate", "rack"), "m2 (cairn-ab12): isolated\n");
  t.equal(await reaches(a, b), false);
  await local("pause", "ab1");
  await local("kill", "m1");
  t.same(await states(), [
    ["off", false],
    ["paused", true],
  ]);
  await local("resume", "--all");
  await local("heal", "--all");
  t.equal(await local("start", "--all"), "m1: powered on\nm2 (cairn-ab12): already on\n");
  t.ok(await waitFor("m1 to reach m2", () => reaches(a, b), { cluster }));
});

t.test("one unknown name stops a command before it touches any machine", async (t) => {
  t.match(await cairnctl("local", "kill", "m1", "m9"), { code: 1, stderr: /No machine or node is called "m9"/ });
  t.match(await cairnctl("local", "kill"), { code: 2, stderr: /--all/ });
  t.equal(await evaluate(a, "1 + 1"), 2);
});

t.test("a console cannot control the user's terminal", async (t) => {
  await evaluate(a, 'void console.log("\\x1b[=3h\\x1b[2Jbefore\\x07after")');
  const text = await waitFor("the line", async () => (await local("console", "m1")).match(/.*after/)?.[0]);
  t.match(text, /^before[ -~]*after$/);
});

t.test("down asks first, and with nothing to remove it succeeds", async (t) => {
  t.match(await cairnctl("local", "down"), { code: 1, stderr: /Delete local cluster lab.*--yes/ });
  t.equal(await evaluate(a, "1 + 1"), 2);
  await local("down", "--yes");
  t.same(await states(), []);
  t.match(await cairnctl("local", "down"), { code: 0, stderr: /no local cluster/ });
});
