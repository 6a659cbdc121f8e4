import { once } from "node:events";
import { readFile } from "node:fs/promises";
import t from "tap";
import { BARE_INIT, evaluate, reaches, waitUntilUp } from "../harness/bare-machines.ts";
import { consoleText, dial, testCluster, waitFor, waitForConsole, waitForPowerOff } from "../harness/machines.ts";

const cluster = await testCluster(t, { init: BARE_INIT });
const a = await cluster.addMachine({ parameters: "first" });
const b = await cluster.addMachine();
const c = await cluster.addMachine();
await waitUntilUp(cluster, a, b, c);

const closed = (socket) =>
  new Promise((resolve) =>
    socket
      .on("error", () => {})
      .on("close", resolve)
      .resume(),
  );
const parametersOf = (machine) => evaluate(machine, 'fs.readFileSync("/esp/cairn/parameters.yaml", "utf8")');
const addressesOf = (machine) => cluster.runInSandbox(machine.name, ["ip", "-brief", "address"]);

t.test(
  "a sandbox is PID 1 on a read-only root, with its parameters and none of the host's disks or mounts",
  async (t) => {
    t.same(await evaluate(a, "[process.pid, process.env.container, process.env.XDG_STATE_HOME ?? null]"), [
      1,
      "cairn-sandbox",
      null,
    ]);
    t.equal(await parametersOf(a), "first");
    await t.rejects(parametersOf(b), /ENOENT/);
    for (const path of ["/usr/x", "/init", "/proc/sys/kernel/panic"]) {
      await t.rejects(evaluate(a, `fs.openSync("${path}", "a")`), /EROFS/, `${path} is read-only`);
    }
    t.same(
      await evaluate(a, 'fs.readdirSync("/dev").filter((name) => fs.lstatSync("/dev/" + name).isBlockDevice())'),
      [],
    );
    t.same(await evaluate(a, 'fs.readdirSync("/tmp")'), []);
    t.match(await evaluate(a, 'fs.readFileSync("/proc/self/mountinfo", "utf8")'), / \/data \S+ shared:/);
    t.match(
      await evaluate(a, 'fs.readFileSync("/proc/self/cgroup", "utf8")'),
      /^(.*:\/\n)+$/,
      "it sees only its own cgroups",
    );
  },
);

t.test("a large exchange crosses a forwarded port whole", async (t) => {
  const text = "0123456789".repeat(500_000);
  t.ok((await evaluate(a, JSON.stringify(text))) === text);
});

t.test(
  "an isolated machine is cut off from its peers and the host, who still reach each other, until it is healed",
  async (t) => {
    t.equal(await reaches(a, b), true);
    await cluster.isolate(b.name);
    t.equal((await cluster.machine(b.name)).isolated, true);
    const [, fromPeer, betweenOthers] = await Promise.all([
      t.rejects(evaluate(b, "true", 2000)),
      reaches(a, b),
      reaches(a, c),
    ]);
    t.same([fromPeer, betweenOthers], [false, true]);
    await cluster.heal(b.name);
    t.ok(await waitFor("the healed machine to answer", () => reaches(a, b), { cluster }));
  },
);

t.test("a paused machine answers only once it is resumed", async (t) => {
  await cluster.pause(a.name);
  t.equal((await cluster.machine(a.name)).power, "paused");
  const pending = evaluate(a, "42");
  await t.rejects(evaluate(a, "true", 1000), /abort/);
  await cluster.resume(a.name);
  t.equal(await pending, 42);
});

t.test(
  "a power cut ends connections and closes new ones; the machine returns with its data and new parameters",
  async (t) => {
    await evaluate(a, 'fs.writeFileSync("/data/kept", "yes")');
    const open = dial(a.endpoint);
    await once(open, "connect");
    const ended = closed(open);
    await t.rejects(cluster.setParameters(a.name, "second"), /only while it is off/);
    await cluster.pause(a.name);
    await cluster.kill(a.name);
    await Promise.all([ended, closed(dial(a.endpoint))]);
    t.equal((await cluster.machine(a.name)).power, "off");
    await t.rejects(cluster.pause(a.name), /is off/);
    t.equal(await readFile(`${a.data}/kept`, "utf8"), "yes");

    await cluster.setParameters(a.name, "second");
    await cluster.start(a.name);
    await waitUntilUp(cluster, a);
    t.equal(await parametersOf(a), "second");
    t.equal(await evaluate(a, 'fs.readFileSync("/data/kept", "utf8")'), "yes");
  },
);

t.test("a sandbox boots again after a restart or a crash, but not after a power-off", async (t) => {
  for (const ending of ["restart()", "process.exit(3)"]) {
    const from = (await consoleText(cluster, c.name)).length;
    await evaluate(c, `void setTimeout(() => ${ending})`).catch(() => {});
    await waitForConsole(cluster, c.name, /bare init is up/, { from });
    await waitUntilUp(cluster, c);
  }
  t.same((await consoleText(cluster, c.name)).match(/init died.*/g), ["init died (status 3); restarting"]);
  await cluster.pressPowerButton(c.name);
  await waitForPowerOff(cluster, c.name);
});

t.test("a machine renews its lease as often as it is told to, and takes a changed address", async (t) => {
  await t.rejects(cluster.setDhcp({ leaseSeconds: 5 }), /120 to 86400/);
  await cluster.setDhcp({ renewSeconds: 3 });
  await cluster.start(c.name);
  await waitUntilUp(cluster, c);
  await t.rejects(cluster.setAddress(c.name, a.address), /belongs to machine m1/);
  await cluster.setAddress(c.name, "10.70.0.77");
  await waitUntilUp(cluster, c);
  t.match(await addressesOf(c), "10.70.0.77/24");
  t.match(await cluster.dhcpLog(), `DHCPNAK(br0) ${c.address}`);
});

t.test("a NIC can be plugged into a running sandbox", async (t) => {
  const { mac } = await cluster.addNic(b.name);
  t.match(await cluster.runInSandbox(b.name, ["ip", "link", "show", "eth1"], { enter: "network" }), mac);
});

t.test("two clusters use the same addresses side by side, and one goes down without the other", async (t) => {
  const other = await testCluster(t, { init: BARE_INIT });
  const twin = await other.addMachine({ parameters: "twin" });
  await waitUntilUp(other, twin);
  t.equal(twin.address, a.address);
  t.equal(await parametersOf(twin), "twin");
  await other.down();
  t.equal(await parametersOf(a), "second");
});
