import t from "tap";
import { cairnctl, outputOf, startProgram } from "../harness/cairnctl.ts";
import { downAllAfter } from "../harness/machines.ts";

const npmStart = (...args) => startProgram("npm", ["start", "--silent", "--", ...args]).ended;
const HEALTHY_NODE = /^(cairn-[0-9a-f]{32}) +m1 +UP +HEALTHY .* consensus/m;

downAllAfter(t);

t.test(
  "npm start boots a healthy node under QEMU; run again after a power cut, it brings that node back",
  async (t) => {
    const first = await npmStart("--offline", "--no-kubernetes");
    t.match(first, { code: 0, stdout: HEALTHY_NODE, stderr: /Try:\n +npx cairnctl cluster info/ });
    t.match(JSON.parse(await outputOf(cairnctl("local", "list", "-o", "json"))), [{ driver: "qemu", power: "on" }]);
    await outputOf(cairnctl("node", "label", "m1", "kept=yes"));

    await outputOf(cairnctl("local", "kill", "m1"));
    const second = await npmStart();
    t.match(second, { code: 0, stdout: /HEALTHY .* kept=yes/, stderr: /Starting m1/ });
    t.equal(HEALTHY_NODE.exec(second.stdout)?.[1], HEALTHY_NODE.exec(first.stdout)?.[1]);
  },
);
