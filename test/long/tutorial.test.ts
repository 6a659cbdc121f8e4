// Runs the tutorial's commands as they are written, in a sandbox that is given the application's image.
import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import t from "tap";
import { projectPath } from "../../image/project.ts";
import { testTool } from "../../setup/test-tools.mjs";
import { outputOf, startProgram } from "../harness/cairnctl.ts";
import { buildBusybox } from "../harness/kubernetes.ts";
import { downAllAfter, scratch } from "../harness/machines.ts";

downAllAfter(t);

t.test("the tutorial's application keeps its data and its address through a power cut", async (t) => {
  const page = await readFile(projectPath("docs/tutorial.md"), "utf8");
  const { archive } = await buildBusybox("docker.io/library/busybox:1.37");
  const script = [...page.matchAll(/^```sh\n(.*?)^```/gms)]
    .map(([, commands]) => commands)
    .join("")
    .replace("npm start\n", `npm start -- --driver sandbox --offline\nnpx cairnctl local load ${archive}\n`);
  const tools = ["kubectl", "curl"].map((name) => dirname(testTool(name)));
  const env = { PATH: [...tools, process.env.PATH].join(":"), KUBECONFIG: `${scratch}/kubeconfig` };
  const output = await outputOf(startProgram("bash", ["-ec", script], env).ended);
  const [first, ...afterwards] = output.match(/^started at .*/gm);
  t.same([afterwards.length, afterwards[0]], [2, first]);
  t.match(output, /default\/data-journal-0/);
});
