// Runs the tutorial's commands as they are written, in a sandbox that is given the application's image.
import { mkdtemp, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import t from "tap";
import { projectPath } from "../../image/project.ts";
import { testTool } from "../../setup/test-tools.mjs";
import { outputOf, startProgram } from "../harness/cairnctl.ts";
import { installGlobally, pack } from "../harness/installed.ts";
import { buildBusybox } from "../harness/kubernetes.ts";
import { downAllAfter, scratch } from "../harness/machines.ts";
import { BLOCKS } from "../harness/manual.ts";

downAllAfter(t);

const { archive } = await buildBusybox("docker.io/library/busybox:1.37");
const inCheckout = BLOCKS.filter(({ page }) => page === "tutorial")
  .map(({ text }) => text)
  .join("")
  .replace("npm start\n", `npm start -- --driver sandbox --offline\nnpx cairnctl local load ${archive}\n`);

async function runTutorial(t, script, ...programs) {
  const tools = [...programs, testTool("kubectl"), testTool("curl")].map(dirname);
  const env = { PATH: [...tools, process.env.PATH].join(":"), KUBECONFIG: `${scratch}/kubeconfig` };
  const output = await outputOf(startProgram("bash", ["-ec", script], env).ended);
  const [first, ...afterwards] = output.match(/^started at .*/gm);
  t.same([afterwards.length, afterwards[0]], [2, first]);
  t.match(output, /default\/data-journal-0/);
}

await t.test("the tutorial's application keeps its data and its address through a power cut", (t) =>
  runTutorial(t, inCheckout),
);

for (const [from, sourceIn] of Object.entries({ "npm pack": pack, "a git URL": () => `git+file://${projectPath()}` })) {
  await t.test(`installed from ${from}, cairnctl builds an image and runs the tutorial`, async (t) => {
    const prefix = await mkdtemp(join(scratch, "installed-"));
    const cairnctl = await installGlobally(prefix, await sourceIn(prefix));
    // No cache has an image of this version.
    const version = `1.0.${Date.now()}`;
    const commands = inCheckout
      .replace("npm start --", "cairnctl local up")
      .replaceAll("npx cairnctl", "cairnctl")
      .replace("examples/", `${prefix}/lib/node_modules/cairn-os/examples/`);
    await runTutorial(t, `cd ${prefix}\ncairnctl image build --version ${version} --out .\n${commands}`, cairnctl);
    t.ok((await stat(join(prefix, `cairn-${version}.raw`))).size > 2 ** 28);
  });
}
