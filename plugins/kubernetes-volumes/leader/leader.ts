// The leader's part. It follows Kubernetes' storage objects, and controller.ts runs the steps that plan.ts decides from
// them and from records.ts. classes.ts tells Kubernetes of the pools, and handlers.ts answers operators.
import { changes, type LeaderContext, Notifier, nextChange, type Scope, sleep } from "cairn-os/plugin";
import { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { VolumesRpc } from "cairn-os/plugin/messages";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import { Collection, type KubernetesClient, keepInStep, type Metadata } from "../../kubernetes-client/api.ts";
import { type Leadership, untilKubernetes } from "../../kubernetes-cluster/api.ts";
import { DRIVER } from "../names.ts";
import type { VolumeSettings } from "../settings.ts";
import { keepBackingUp } from "./backups.ts";
import { addDriver, CAPACITIES, type Capacity, CLASSES, DRIVERS, keepCapacities, keepClasses } from "./classes.ts";
import { Controller } from "./controller.ts";
import { volumeHandlers } from "./handlers.ts";
import { CLAIMS, type Claim, handleOf, type PersistentVolume, type StorageClass, VOLUMES } from "./objects.ts";
import { plan } from "./plan.ts";
import { listRecords } from "./records.ts";
import { Workers } from "./workers.ts";

/** Changes that come within this time share a round, since each round reads every claim. */
const GATHER_MS = 50;

type Leader = LeaderContext<VolumeSettings>;

/** Follows a collection without the parts of its metadata that change with every write. */
function collection<T extends { readonly metadata: Metadata }>(path: string): Collection<T, T> {
  return new Collection<T, T>(path, (object) => {
    const { managedFields, resourceVersion, ...metadata } = object.metadata;
    return { ...object, metadata };
  });
}

function warningsOf(leader: Leader, workers: Workers, controller: Controller, classes: StorageClass[]): string[] {
  const { enabled, pools: wanted } = leader.settings.get();
  const pools = workers.pools();
  const poolWarning = ({ name }: { name: string }): string | [] => {
    if (classes.some(({ metadata, provisioner }) => metadata.name === name && provisioner !== DRIVER)) {
      return `the pool ${name} has no StorageClass, because another driver's has that name; rename one of them`;
    }
    const isEmpty = pools.length > 0 && !pools.some((pool) => pool.name === name);
    return isEmpty ? `the pool ${name} selects no disk of any worker; compare it with "cairnctl node disks"` : [];
  };
  return [
    ...pools.flatMap(({ name, nodeId, faults }) =>
      faults.map((fault) => `${workers.nameOf(nodeId)}: pool ${name}: ${fault}`),
    ),
    ...(enabled ? wanted.flatMap(poolWarning) : []),
    ...controller.failing().map(({ claim, action, detail }) => `cannot ${action} the volume of ${claim}: ${detail}`),
  ];
}

/** Keeps the driver, the classes and the capacities as they should be. */
function runClasses(scope: Scope, leader: Leader, leadership: Leadership, workers: Workers): Promise<never> {
  const { api } = leadership;
  const edits = new Notifier();
  leader.onNodeChange(scope, () => edits.notify());
  return keepInStep(scope, leadership, "the StorageClasses of local volumes", async (signal, correct) => {
    const [drivers, classes, capacities] = [
      collection(DRIVERS),
      collection<StorageClass>(CLASSES),
      collection<Capacity>(CAPACITIES),
    ];
    const followed = [drivers, classes, capacities];
    const following = followed.map(async (each) => {
      for await (const _ of each.follow(signal, api)) edits.notify();
    });
    const round = async (): Promise<undefined> => {
      await leader.fence();
      if (drivers.values().length === 0) await addDriver(signal, api);
      await keepClasses(signal, api, leader.settings.get(), classes.values());
      await keepCapacities(signal, api, workers, classes.values(), capacities.values());
    };
    const correcting = async (): Promise<void> => {
      for await (const _ of changes(signal, edits, leader.settings, workers.reported)) {
        await sleep(signal, GATHER_MS);
        if (followed.every(({ isListed }) => isListed)) await correct(round);
      }
    };
    await Promise.race([...following, correcting()]);
  });
}

export async function leadVolumes(scope: Scope, leader: Leader): Promise<void> {
  const [workers, controller] = [new Workers(leader), new Controller()];
  const [claims, volumes, classes] = [
    collection<Claim>(CLAIMS),
    collection<PersistentVolume>(VOLUMES),
    collection<StorageClass>(CLASSES),
  ];
  let client: KubernetesClient | undefined;
  const api = (): KubernetesClient => {
    if (client) return client;
    throw new RpcError(Code.FAILED_PRECONDITION, 'Kubernetes is not up; see "cairnctl cluster health"');
  };
  const byId = () => (volumes.isListed ? new Map(volumes.values().map((each) => [handleOf(each), each])) : undefined);
  leader.serve(scope, VolumesRpc, volumeHandlers({ leader, workers, controller, api, volumes: byId }));
  leader.addWarnings(scope, () => warningsOf(leader, workers, controller, classes.values()));

  const { leadership } = await untilKubernetes(scope, leader);
  client = leadership.api;
  const { due } = controller;
  const contextIn = ({ signal }: Scope) => ({ signal, leader, workers, api: leadership.api, names: leadership });
  leader.use(PrivilegedNode).metrics.publish(scope, {
    name: "cairn_volumes_stalled",
    help: "How many volumes the leader keeps failing to make, grow, move or delete.",
    type: "gauge",
    read: () => [{ labels: {}, value: controller.failing().length }],
  });
  scope.run("classes", (own) => runClasses(own, leader, leadership, workers));
  scope.run("backups", (own) => keepBackingUp(own, contextIn(own), () => claims.values(), due));
  scope.run("volumes", async (own) => {
    const { signal } = own;
    const followed = [claims, volumes, classes];
    // The classes' runnable reports an API that does not answer.
    for (const each of followed)
      void each.keepFollowing(
        signal,
        api,
        () => due.notify(),
        () => {},
      );
    leader.onNodeChange(own, () => due.notify());
    for (own.healthy(); ; ) {
      const seen = due.get();
      const records = await listRecords(leader.store);
      const startedAt = performance.now();
      const observed = { records, claims: claims.values(), volumes: volumes.values(), classes: classes.values() };
      const steps = followed.every(({ isListed }) => isListed) ? plan(observed) : [];
      const waitMs = controller.advance(own, contextIn(own), steps);
      // However many claims there are, the rounds take at most a tenth of the leader's time.
      const pauseMs = Math.max(GATHER_MS, 9 * (performance.now() - startedAt));
      if (due.get() === seen) await nextChange(signal, [due], waitMs);
      await sleep(signal, pauseMs);
    }
  });
}
