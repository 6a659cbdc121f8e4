import { findContext } from "../../cli/contexts.ts";
import { freshCredential } from "../../cli/kubernetes-credential.ts";
import type { DriverName, LocalCluster } from "../../cli/local/cluster.ts";
import { foundCluster } from "../../cli/local/founding.ts";
import { openSession } from "../../cli/session.ts";
import { parseEndpoint } from "../../lib/endpoint.ts";
import { ignoring, KubernetesClient } from "../../lib/kubernetes/client.ts";
import { API_SERVER_PORT } from "../../lib/kubernetes/names.ts";
import { PAUSE_IMAGE } from "../../lib/kubernetes/pause-image.ts";
import { testCluster, waitFor } from "../harness/machines.ts";
import { writeBareKubernetes } from "./bare-kubernetes-plan.ts";
import { type Bench, type Benchmark, timed } from "./figures.ts";

const PATIENCE_MS = 900_000;
const PODS = "/api/v1/namespaces/default/pods";
const POD = { metadata: { name: "first" }, spec: { containers: [{ name: "pause", image: PAUSE_IMAGE.name }] } };

/** Asks for a pod as soon as the API admits one, and waits until it runs. */
async function runFirstPod(cluster: LocalCluster, ca: string, identity): Promise<void> {
  const { signal } = new AbortController();
  const [{ endpoints }] = await cluster.machines();
  const servers = () => [parseEndpoint(endpoints[API_SERVER_PORT])];
  const api = new KubernetesClient({ servers, ca, identity: () => identity });
  const patience = { cluster, ms: PATIENCE_MS };
  await waitFor(
    "the pod to be admitted",
    () =>
      api
        .post(signal, PODS, POD)
        .catch(ignoring(409))
        .then(() => true),
    patience,
  );
  await waitFor(
    "the pod to run",
    async () => (await api.get(signal, `${PODS}/first`)).status.phase === "Running",
    patience,
  );
  api.close();
}

async function timeCairn(bench: Bench, driver: DriverName): Promise<number> {
  const cluster = await testCluster(bench, { driver });
  const shape = { controlPlanes: 1, workers: 0, kubernetes: true };
  let founding: ReturnType<typeof foundCluster>;
  const ms = await timed(async () => {
    founding = foundCluster(cluster, shape, { ms: PATIENCE_MS, timeoutMs: 60_000 });
    const session = openSession(
      await waitFor("the claim", () => findContext(cluster.name), { ms: PATIENCE_MS }),
      60_000,
    );
    const credential = await waitFor("a certificate", () => freshCredential(session), { cluster });
    session.client.close();
    await runFirstPod(cluster, credential.ca, credential);
  });
  (await founding).session.client.close();
  await cluster.down();
  return ms / 1000;
}

async function timeBare(bench: Bench, driver: DriverName, { init, ca, identity }): Promise<number> {
  const cluster = await testCluster(bench, { driver, init });
  const ms = await timed(async () => {
    await cluster.addMachine();
    await runFirstPod(cluster, ca, identity);
  });
  await cluster.down();
  return ms / 1000;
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
    return [{ measure, unit: "s", samples: seconds.cairn, baseline, target: 1.25 }];
  };
