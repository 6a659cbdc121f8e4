import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { projectPath } from "../../image/project.ts";
import { startCluster } from "../harness/cluster.ts";
import { consoleEnd } from "../harness/console.ts";
import { logText } from "../harness/logs.ts";
import { dial, scratch, waitForConsole } from "../harness/machines.ts";

// Nothing outside a machine can crash its PID 1, so here the real init is followed by a line that does.
const CRASH_PORT = 6443;
const init = join(scratch, "crashing-init");
const trigger = `require("node:net").createServer(() => process.abort()).listen(${CRASH_PORT});`;
await writeFile(init, `${await readFile(projectPath("dist/init"), "utf8")}\n${trigger}\n`);

const cluster = await startCluster(t, { driver: "qemu", init, machine: { parametersSource: "esp", diskBus: "ahci" } });
const { local, client } = cluster;
const [{ name, nodeId, endpoints }] = cluster.nodes;

t.test("a node on a SATA disk takes its parameters from the ESP", async (t) => {
  const storageLog = await logText(client, nodeId, "storage");
  t.match(storageLog, "using the parameters from cairn/parameters.yaml on the ESP");
  t.match(storageLog, "formatted /dev/sda4");
});

t.test("when Node itself dies the machine reboots, and the next boot's log has its last words", async (t) => {
  const from = await consoleEnd(local, name);
  const socket = dial(endpoints[CRASH_PORT]).on("error", () => {});
  t.teardown(() => socket.destroy());
  await waitForConsole(local, name, /error: previous-boot: the previous boot crashed[\s\S]*cluster reached/, { from });
  t.match(await logText(client, nodeId, "previous-boot"), /Native stack trace[\s\S]*Attempted to kill init/);
});
