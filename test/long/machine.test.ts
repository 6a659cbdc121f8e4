// The settings of a real kernel, on one QEMU machine. Each test builds on those before it.
import t from "tap";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { configuring } from "../harness/configuring.ts";
import { VERSION_1 } from "../harness/versions.ts";

const cluster = await startCluster(t, VERSION_1);
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const kernelLog = () => cairnctl("node", "logs", "m1", "kernel");
const commandLine = async () => /Command line: (.*)/i.exec(await kernelLog())[1];
const bootId = async () => (await cluster.record(cluster.nodes[0])).status.bootId;

await t.test("modules and sysctls are applied without a reboot, and wrong ones are taken back", async (t) => {
  const before = await bootId();
  const sysctls = { "net.ipv4.tcp_congestion_control": "bbr", "vm.swappiness": "7" };
  await outputOf(configuring(cluster, { "machine.modules": ["zram num_devices=2"], "machine.sysctls": sysctls }));
  t.match(await kernelLog(), /zram: Added device: zram1/);
  t.match(await configuring(cluster, { "machine.modules": ["absent"] }), { code: 1, stderr: /absent not found/ });
  t.match(await configuring(cluster, { "machine.sysctls": { "vm.nothing": "1" } }), {
    code: 1,
    stderr: /no sysctl vm\.nothing/,
  });
  await outputOf(configuring(cluster, { "machine.modules": undefined, "machine.sysctls": undefined }));
  t.match((await kernelLog()).match(/zram: .*/g).at(-1), /Removed device/);
  t.equal(await bootId(), before);
});

await t.test("kernel arguments are tried by a boot, and then stay", async (t) => {
  await outputOf(configuring(cluster, { "machine.kernel_arguments": ["transparent_hugepage=never"] }));
  t.match(await commandLine(), /cairn\.trial=.* transparent_hugepage=never/);
  await cluster.waitForHealth();
  await cairnctl("node", "reboot", "m1", "--wait", "10m");
  t.match(await commandLine(), /^(?!.*cairn\.trial).* transparent_hugepage=never/);
});

await t.test("arguments with which the machine cannot boot are taken back", async (t) => {
  const outcome = await configuring(cluster, { "machine.kernel_arguments": ["module_blacklist=erofs"] });
  t.match(outcome, { code: 1, stderr: /did not come up with these arguments.*taken back/s });
  await cluster.waitForHealth();
  t.match(await commandLine(), /^(?!.*module_blacklist).* transparent_hugepage=never/);
  t.notMatch(await cairnctl("export"), "module_blacklist");
});
