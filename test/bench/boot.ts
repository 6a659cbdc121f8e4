import { setTimeout as sleep } from "node:timers/promises";
import { LocalCluster } from "../../local/cluster.ts";
import { ManagementRpc, NodeServiceRpc } from "../../proto/generated/index.ts";
import { startCluster } from "../harness/cluster.ts";
import { consoleEnd } from "../harness/console.ts";
import { consoleText, testCluster, waitFor, waitForConsole, waitForPowerOff } from "../harness/machines.ts";
import { BARE_ETCD } from "./bare-etcd-cluster.ts";
import { buildDebianImage, ETCD_STARTED } from "./debian-image.ts";
import { type Bench, type Row, timed } from "./figures.ts";

/** Long enough for V8 to have collected what the boot left. */
const IDLE_MS = 45_000;
const MIB = 2 ** 20;

/** Power-on to `cluster info` answered by an enrolled node under QEMU, by phase; then PID 1's idle memory. */
export async function boot(bench: Bench): Promise<Row[]> {
  const cluster = await startCluster(bench, { driver: "qemu" });
  const { local } = cluster;
  const [node] = cluster.nodes;
  const bare = await testCluster(bench, { driver: "qemu", init: BARE_ETCD });
  const { name } = await bare.addMachine({ start: false });
  const image = await buildDebianImage();
  bench.teardown(() => LocalCluster.remove("debian"));
  const stock = await LocalCluster.create({ name: "debian", driver: "qemu", offline: true, tpm: false, image });
  await stock.addMachine({ start: false });
  const bootDebian = async () => {
    const from = await consoleEnd(stock, "m1");
    const ms = await timed(async () => {
      await stock.start("m1");
      await waitForConsole(stock, "m1", ETCD_STARTED, { from });
    });
    // A press is lost until logind has found the button.
    const press = async () => {
      await stock.pressPowerButton("m1").catch(() => {});
      await sleep(2000);
      return (await stock.machine("m1")).power === "off";
    };
    await waitFor("Debian to power off", press, { cluster: stock });
    return ms / 1000;
  };
  const powerOff = async () => {
    await cluster.client.unary(NodeServiceRpc.powerOff, {});
    await waitForPowerOff(local, node.name);
  };
  const info = async () => {
    const channel = cluster.channelTo(node);
    return channel.unary(ManagementRpc.getClusterInfo, {}).finally(() => channel.close());
  };

  const seconds = { cairn: [], bare: [], debian: [] };
  const phases = new Map<string, number[]>();
  const memory = { cairn: [], bare: [] };
  await powerOff();
  // Like Cairn's, its first boot does not count.
  await bootDebian();
  for (let run = 1; run <= bench.runs; run++) {
    let from = await consoleEnd(local, node.name);
    const cairnMs = await timed(async () => {
      await local.start(node.name);
      await waitForConsole(local, node.name, /API ready/, { from });
      await waitFor("cluster info", info, { cluster: local });
    });
    seconds.cairn.push(cairnMs / 1000);
    await waitForConsole(local, node.name, /cluster reached/, { from });
    for (const [, phase, at] of (await consoleText(local, node.name))
      .slice(from)
      .matchAll(/boot: (.+) at ([\d.]+) s/g)) {
      phases.set(phase, [...(phases.get(phase) ?? []), Number(at)]);
    }
    if (run === bench.runs) {
      await sleep(IDLE_MS);
      memory.cairn.push((await cluster.client.unary(NodeServiceRpc.getStatus, {})).initMemoryBytes / MIB);
    }
    await powerOff();

    from = await consoleEnd(bare, name);
    const bareMs = await timed(async () => {
      await bare.start(name);
      await waitForConsole(bare, name, /etcd is ready/, { from });
    });
    seconds.bare.push(bareMs / 1000);
    if (run === bench.runs)
      memory.bare.push(Number((await waitForConsole(bare, name, /resident (\d+) bytes/, { from }))[1]) / MIB);
    await bare.kill(name);
    seconds.debian.push(await bootDebian());
  }
  return [
    {
      measure: "power-on to `cluster info` answered, QEMU",
      unit: "s",
      samples: seconds.cairn,
      baseline: { name: "only Node and etcd", samples: seconds.bare },
      target: 1.7,
    },
    {
      measure: "the same",
      unit: "s",
      samples: seconds.cairn,
      baseline: { name: "Debian 13 with systemd, to etcd ready", samples: seconds.debian },
      target: 0.55,
    },
    ...[...phases].map(([phase, samples]) => ({ measure: `... kernel start to "${phase}"`, unit: "s", samples })),
    {
      measure: "idle PID 1 memory on a control-plane node, QEMU",
      unit: "MiB",
      samples: memory.cairn,
      baseline: { name: "bare Node", samples: memory.bare },
      target: 1.9,
    },
  ];
}
