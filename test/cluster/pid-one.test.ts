import { existsSync } from "node:fs";
import { mkdir, readFile, rename, rmdir } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { run } from "../../local/host/programs.ts";
import { consoleEnd, waitForSummary } from "../harness/console.ts";
import { bundleLikeInit, startInFabric } from "../harness/fabric-program.ts";
import { consoleText, testCluster, waitFor, waitForConsole, waitForPowerOff } from "../harness/machines.ts";
import { bootstrapYaml } from "../harness/parameters.ts";

const cluster = await testCluster(t);
const { name, data, esp } = await cluster.addMachine({ parameters: bootstrapYaml() });
const { ID } = await waitForSummary(cluster, name, { ID: /^cairn-/, Addresses: /^10\./ });

const evaluate = (script) => cluster.runInSandbox(name, ["/usr/bin/node", "--eval", script]);
const initPid = async () => (await cluster.machine(name)).pid;

/** Init's children, with their process IDs on the host. */
async function children() {
  const pid = await initPid();
  const pids = (await readFile(`/proc/${pid}/task/${pid}/children`, "utf8")).split(" ").filter(Boolean);
  const stats = await Promise.all(pids.map((child) => readFile(`/proc/${child}/stat`, "utf8").catch(() => "")));
  return stats.filter(Boolean).map((stat) => {
    const [, id, command, state] = /^(\d+) \((.*)\) (\S)/.exec(stat);
    return { pid: Number(id), command, zombie: state === "Z" };
  });
}
const dhcpClient = async () => (await children()).find(({ command, zombie }) => command === "dhcpcd" && !zombie);

t.test("1,000 orphans leave no zombie, and the exit of init's own child among them is not lost", async (t) => {
  const [pid, client] = [await initPid(), await dhcpClient()];
  const from = await consoleEnd(cluster, name);
  // While init is stopped the dead pile up, so that it meets them all at once and on one signal.
  process.kill(pid, "SIGSTOP");
  try {
    process.kill(client.pid, "SIGKILL");
    // The parent never returns to its event loop, so it collects none of them.
    await evaluate(`for (let i = 0; i < 1000; i++) child_process.spawn("/usr/bin/printenv", { stdio: "ignore" });
      process.exit()`);
    const orphans = async () => (await children()).filter(({ command, zombie }) => command === "printenv" && zombie);
    await waitFor("1,000 zombies", async () => (await orphans()).length === 1000);
  } finally {
    process.kill(pid, "SIGCONT");
  }
  await waitFor("no zombie", async () => (await children()).every(({ zombie }) => !zombie), { cluster });
  await waitForConsole(cluster, name, /dhcpcd\s+was\s+killed\s+by\s+SIGKILL/, { from });
  t.not((await waitFor("a new DHCP client", dhcpClient, { cluster })).pid, client.pid);
});

t.test("signals that would end Node or open its debugger leave init running", async (t) => {
  const [pid, client] = [await initPid(), await dhcpClient()];
  const from = await consoleEnd(cluster, name);
  for (const signal of ["SIGHUP", "SIGUSR1", "SIGUSR2", "SIGPIPE", "SIGQUIT"]) process.kill(pid, signal);
  process.kill(client.pid, "SIGKILL");
  await waitFor("a new DHCP client", async () => ((await dhcpClient()) ?? client).pid !== client.pid, { cluster });
  t.equal(await initPid(), pid);
  t.notMatch((await consoleText(cluster, name)).slice(from), /Debugger|init died/);
});

t.test("a shutdown stops plugins, services and stray processes in order, and kills what ignores SIGTERM", async (t) => {
  const stray = `process.on("SIGTERM", () => fs.writeFileSync("/data/asked", ""));
    fs.writeFileSync("/data/listening", ""); setInterval(() => {}, 1000)`;
  await evaluate(`child_process.spawn(process.execPath, ["--eval", ${JSON.stringify(stray)}], { stdio: "ignore" });
    process.exit()`);
  await waitFor("the stray process", () => existsSync(join(data, "listening")));
  const from = await consoleEnd(cluster, name);
  await cluster.pressPowerButton(name);
  await waitForPowerOff(cluster, name);
  t.same((await consoleText(cluster, name)).slice(from).match(/(?<=shutdown: ).*/g), [
    "powering off: the power button was pressed",
    "stopping the plugins",
    "stopping the services",
    "ending the remaining processes",
    "killing the processes that ignored SIGTERM",
    "unmounting",
    "done",
  ]);
  t.ok(existsSync(join(data, "asked")), "it was asked before it was killed");
});

t.test("a fatal error is shown, the machine reboots, and the next boot tells of it once", async (t) => {
  // A node cannot go on without knowing which plugins it has started.
  const record = join(data, "node/plugins");
  await rename(record, `${record}.kept`);
  await mkdir(record);
  const from = await consoleEnd(cluster, name);
  await cluster.start(name);
  await waitForConsole(cluster, name, /error: init: fatal: .*plugins[\s\S]*rebooting in 5 s/s, { from });
  await rmdir(record);
  await rename(`${record}.kept`, record);
  await waitForConsole(cluster, name, /previous boot ended with a fatal error:.*?plugins/s, { from });
  t.equal((await waitForSummary(cluster, name, { ID: /^cairn-/ }, from)).ID, ID);
  t.notOk(existsSync(join(esp, "cairn/fatal-error.txt")));
  const isInEtcd = () => run(["grep", "-rl", "after a fatal error", join(data, "plugins/consensus")]);
  t.ok(await waitFor("the event of the reboot", isInEtcd, { cluster }));
});

const startMemoryProgram = async (t) =>
  startInFabric(t, cluster, await bundleLikeInit("test/harness/memory-program.ts"));

t.test("light but steady work does not make collections take over 0.5% of the time", async (t) => {
  const [first, second] = await (await startMemoryProgram(t)).ask("collections", 0);
  t.ok(second.at - first.at >= Math.min(first.pauseMs, first.cpuMs) * 200, JSON.stringify([first, second]));
});

t.test("a collection that waited for a processor does not put the next one off for that", async (t) => {
  const [first, second] = await (await startMemoryProgram(t)).ask("collections", 60_000);
  t.ok(first.pauseMs >= 60_000, "the pause seemed long");
  t.ok(second.at - first.at < first.pauseMs * 200, JSON.stringify([first, second]));
});

t.test("the image's V8 optimizes no code after a quiet spell, and does again after a busy one", async (t) => {
  const { ask } = await startMemoryProgram(t);
  t.same([await ask("optimizesAfter", 0), await ask("optimizesAfter", 1500)], [false, true]);
});
