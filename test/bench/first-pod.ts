import { findContext } from "../../cli/contexts/contexts.ts";
import { foundCluster } from "../../cli/local-clusters/founding.ts";
import { openSession } from "../../cli/session/session.ts";
import { parseEndpoint } from "../../lib/network/endpoint.ts";
import type { DriverName, LocalCluster } from "../../local/cluster.ts";
import { ignoring, KubernetesClient } from "../../plugins/kubernetes-client/client.ts";
import { freshCredential } from "../../plugins/kubernetes-cluster/cli/credential.ts";
import { API_SERVER_PORT } from "../../plugins/kubernetes-names/api.ts";
import { PAUSE_IMAGE } from "../../plugins/kubernetes-worker/pause-image.ts";
import { testCluster, waitFor } from "../harness/machines.ts";
import { writeBareKubernetes } from "./bare-kubernetes-plan.ts";
import type { Bench, Benchmark } from "./figures.ts";

const PATIENCE_MS = 900_000;
const PODS = "/api/v1/namespaces/default/pods";
const POD = { metadata: { name: "first" }, spec: { containers: [{ name: "pause", image: PAUSE_IMAGE.name }] } };

/** Prints how long after its own start each step of a run was seen. */
function splitTimer(who: string) {
  const started = performance.now();
  const splits: string[] = [];
  const seconds = (): number => (performance.now() - started) / 1000;
  return {
    async waitFor<T>(what: string, cluster: LocalCluster, check: () => Promise<T>): Promise<T> {
      const outcome = await waitFor(what, check, { cluster, ms: PATIENCE_MS });
      splits.push(`${what} ${seconds().toFixed(1)} s`);
      return outcome;
    },
    stop(): number {
      console.error(`${who}: ${splits.join(", ")}`);
      return seconds();
    },
  };
}

/** Asks for a pod as soon as the API admits one, and waits until it runs. */
async function runFirstPod(timer: ReturnType<typeof splitTimer>, cluster: LocalCluster, ca: string, identity) {
  const { signal } = new AbortController();
  const [{ endpoints }] = await cluster.machines();
  const servers = () => [parseEndpoint(endpoints[API_SERVER_PORT])];
  const api = new KubernetesClient({ servers, ca, identity: () => identity });
  const step = (what: string, check: () => Promise<unknown>) => timer.waitFor(what, cluster, check);
  const pod = () => api.get(signal, `${PODS}/first`);
  await step("API server ready", () => api.check(signal, "/readyz").then(() => true));
  await step("pod admitted", async () => (await api.post(signal, PODS, POD).catch(ignoring(409))) ?? true);
  await step("scheduled", async () => (await pod()).spec.nodeName);
  await step("running", async () => (await pod()).status.phase === "Running");
  api.close();
}

async function timeCairn(bench: Bench, driver: DriverName): Promise<number> {
  const cluster = await testCluster(bench, { driver });
  const shape = { controlPlanes: 1, workers: 0, kubernetes: true };
  const timer = splitTimer("Cairn");
  const founding = foundCluster(cluster, shape, { ms: PATIENCE_MS, timeoutMs: 60_000 });
  const session = openSession(await timer.waitFor("claimed", cluster, () => findContext(cluster.name)), 60_000);
  const credential = await timer.waitFor("certified for Kubernetes", cluster, () => freshCredential(session));
  session.client.close();
  await runFirstPod(timer, cluster, credential.ca, credential);
  const seconds = timer.stop();
  (await founding).session.client.close();
  await cluster.down();
  return seconds;
}

async function timeBare(bench: Bench, driver: DriverName, { init, ca, identity }): Promise<number> {
  const cluster = await testCluster(bench, { driver, init });
  const timer = splitTimer("bare");
  await cluster.addMachine();
  await runFirstPod(timer, cluster, ca, identity);
  const seconds = timer.stop();
  await cluster.down();
  return seconds;
}

/** From a blank machine's power-on, through founding, the claim and the roles, to a scheduled pod that runs. */
export const firstPod =
  (driver: DriverName): Benchmark =>
  async (bench) => {
    const bare = await writeBareKubernetes(driver);
    const seconds = { cairn: [], bare: [] };
    for (let run = 0; run < bench.runs; run++) {
      seconds.bare.push(await timeBare(bench, driver, bare));
      seconds.cairn.push(await timeCairn(bench, driver));
    }
    const measure = `power-on to the first running pod, ${driver === "qemu" ? "QEMU" : "sandbox"}`;
    const baseline = { name: "a script that starts the same programs", samples: seconds.bare };
    return [{ measure, unit: "s", samples: seconds.cairn, baseline, target: 1.15 }];
  };
