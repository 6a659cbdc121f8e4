// An application under Kubernetes that keeps rows in a volume, behind a Service's address, and what must hold of it.
import { readdir } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { outputOf, type RunningCluster } from "../harness/cluster.ts";
import { configuring } from "../harness/configuring.ts";
import { buildBusybox, Kubectl } from "../harness/kubernetes.ts";
import { type Owner, waitFor } from "../harness/machines.ts";
import { addressOf, answerers, balanced, fetchFrom } from "../harness/moving-addresses.ts";
import { startRegistry } from "../harness/registry.ts";
import { inside } from "../harness/sandbox-insides.ts";
import { claim, deploymentUsing } from "../harness/volumes.ts";

export const CLAIM = "default/rows";
const API_ADDRESS = "10.70.0.250";
const IMAGES = "/data/plugins/kubernetes-volumes/images";
const MAX_ROUNDS = 20_000;

/** Answers a row's number once the volume has synced it. */
const SERVER = `mkdir -p /v/cgi-bin; cat >/v/cgi-bin/add <<'END'
#!/bin/sh
echo "$QUERY_STRING" >>/v/rows && sync /v/rows && printf '\\r\\n%s' "$QUERY_STRING"
END
chmod +x /v/cgi-bin/add; touch /v/rows; trap exit TERM; httpd -f -p 8080 -h /v & wait`;

/** Sends ten rows from the fabric, and prints those that were acknowledged. */
const SENDER = `(async () => {
  const [address, first] = process.argv.slice(1);
  for (let row = +first; row < +first + 10; row++) {
    const sending = fetch("http://" + address + "/cgi-bin/add?" + row, { signal: AbortSignal.timeout(1000) });
    if ((await sending.then((response) => response.text()).catch(() => "")) === String(row)) console.log(row);
    await new Promise((resolve) => setTimeout(resolve, 400));
  }
  process.exit();
})()`;

export class Application {
  readonly acknowledged: string[] = [];
  /** Each machine at which the Service's address or the API's was seen, with no repeat in a row. */
  readonly holders = new Map<string, string[]>();
  readonly #violations: string[] = [];
  readonly #running: Promise<void>[];
  #isStopping = false;

  private constructor(
    private readonly cluster: RunningCluster,
    readonly kubectl: Kubectl,
    private readonly address: string,
  ) {
    this.#running = [
      this.#repeat((round) => this.#send(10 * round)),
      ...[address, API_ADDRESS].map((each) => this.#repeat(() => this.#askFor(each))),
    ];
  }

  /** The image comes from a registry, because a kubelet whose disk is full removes the images that it has. */
  static async start(owner: Owner, cluster: RunningCluster): Promise<Application> {
    const mirror = await startRegistry(owner, cluster.local, (await buildBusybox()).layout, "busybox");
    const settings = {
      "kubernetes.api_address": API_ADDRESS,
      "kubernetes.registry_mirrors": [{ registry: "registry.invalid", ...mirror }],
      // By default a node takes no pod for five minutes after its disk was full.
      "kubernetes.kubelet.configuration": { evictionPressureTransitionPeriod: "5s" },
    };
    await outputOf(configuring(cluster, settings));
    const kubectl = await new Kubectl(cluster).connect();
    const server = deploymentUsing("rows", { container: { command: ["sh", "-c", SERVER] } });
    const objects = [claim("rows"), server, balanced("rows", { selector: { app: "rows" } })];
    await kubectl.until("the application to be accepted", () => kubectl.apply(...objects).then(() => true));
    await kubectl.readyPods("app=rows", 1);
    return new Application(cluster, kubectl, await addressOf(kubectl, "rows"));
  }

  async stop(): Promise<void> {
    this.#isStopping = true;
    await Promise.all(this.#running);
  }

  /** Waits until the application serves again unaided, and gives what has gone wrong since the last call. */
  async check(ms: number): Promise<string[]> {
    const { cluster, kubectl } = this;
    const until = <T>(what: string, look: () => Promise<T>) => waitFor(what, look, { cluster: cluster.local, ms });
    await until("the volume to be bound, with one copy", async () => {
      const volumes = await cluster.json("volume", "list");
      const lists = cluster.nodes.map(async (node) =>
        readdir(await inside(cluster.local, node, IMAGES)).catch(() => []),
      );
      const copies = (await Promise.all(lists)).flat();
      if (volumes.length === 1 && volumes[0].state === "bound" && copies.length === 1) return true;
      throw new Error(JSON.stringify({ volumes, copies }));
    });
    await until("Kubernetes' API", async () => (await kubectl.connect()).run("get", "--raw", "/readyz"));
    await until("the API's address", async () => (await answerers(cluster, API_ADDRESS)).length === 1);
    const before = this.acknowledged.length;
    const stored = await until("a new row", async () => {
      if (this.acknowledged.length > before) return fetchFrom(cluster, `http://${this.address}/rows`);
      await sleep(2000);
      throw new Error(await kubectl.run("get", "pods,pvc,pv,nodes,events", "--output=wide"));
    });
    const rows = new Set(stored.split("\n"));
    const lost = this.acknowledged.slice(0, before).filter((row) => !rows.has(row));
    if (lost.length > 0) this.#violations.push(`the volume has lost ${lost.length} rows, first ${lost[0]}`);
    return this.#violations.splice(0);
  }

  async #repeat(step: (round: number) => Promise<void>): Promise<void> {
    for (let round = 0; round < MAX_ROUNDS && !this.#isStopping; round++) await step(round);
  }

  async #send(first: number): Promise<void> {
    const rows = await this.cluster.local.runInFabric([process.execPath, "-e", SENDER, this.address, String(first)]);
    this.acknowledged.push(...rows.split("\n").filter(Boolean));
  }

  async #askFor(address: string): Promise<void> {
    const names = await answerers(this.cluster, address);
    if (names.length > 1) this.#violations.push(`${names.join(" and ")} both answer for ${address}`);
    const seen = this.holders.get(address) ?? [];
    if (names.length === 1 && seen.at(-1) !== names[0]) this.holders.set(address, [...seen, names[0]]);
    await sleep(500);
  }
}
