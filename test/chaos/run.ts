import { setTimeout as sleep } from "node:timers/promises";
import type { Credentials } from "../../lib/pki/certificates.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { ManagementRpc, SettingsRpc } from "../../proto/generated/index.ts";
import { type RunningCluster, startCluster } from "../harness/cluster.ts";
import { consoleText, type Owner, waitFor } from "../harness/machines.ts";
import { answerTo, rotationOf, untilRotated } from "../harness/rotations.ts";
import { moveToSmallDisk } from "../harness/small-disk.ts";
import { Application } from "./application.ts";
import { Applies } from "./applies.ts";
import { Clients } from "./clients.ts";
import { DISK_BYTES, FAULTS, type Strike } from "./faults.ts";
import { violationsIn } from "./history.ts";
import { type Chooser, chooser } from "./random.ts";
import { StaleWriteAudit } from "./stale-writes.ts";

const FAULTS_BETWEEN_RESTS = 8;
const RECOVERY_MS = 180_000;
/** A rotation of Kubernetes' CA restarts every controller's programs three times, in turn. */
const KUBERNETES_ROTATION_MS = 420_000;

export interface ChaosOptions {
  seed: number;
  faults: number;
  /** The names of the faults to choose from; by default all. */
  kinds?: string[];
  /** Runs Kubernetes too, with an application that has a volume and an address. */
  application?: boolean;
  /** How long each client waits between two calls. */
  clientPause?: number;
  say(line: string): void;
}

async function startOnSmallDisks(owner: Owner, kubernetes: boolean): Promise<RunningCluster> {
  const cluster = await startCluster(owner, { controlPlanes: 3, workers: 2, kubernetes });
  const names = cluster.nodes.map(({ name }) => name);
  await cluster.local.kill(...names);
  await Promise.all(cluster.nodes.map((node) => moveToSmallDisk(owner, node, DISK_BYTES)));
  await cluster.local.start(...names);
  await cluster.waitForHealth();
  return cluster;
}

/** Throws unless the cluster becomes healthy unaided, with all its nodes, and etcd's voters exactly the role's holders. */
async function comeToRest(cluster: RunningCluster, kubernetes: boolean): Promise<void> {
  await untilRotated(cluster, kubernetes ? KUBERNETES_ROTATION_MS : RECOVERY_MS);
  const isSettled = async () => {
    const { waitingFor } = await cluster.client.unary(SettingsRpc.getSettingsProgress, {});
    if (waitingFor) throw new Error(`it waits for ${waitingFor}`);
    return true;
  };
  await waitFor("the settings' trials to end", isSettled, { cluster: cluster.local, ms: RECOVERY_MS });
  await cluster.waitForHealth(RECOVERY_MS);
  const { nodes } = await cluster.client.unary(ManagementRpc.getNodes, {});
  if (nodes.length !== cluster.nodes.length) throw new Error(`the cluster has ${nodes.length} nodes`);
  const holders = nodes.filter(({ roles }) => "consensus" in roles).map(({ id }) => id);
  const { consensusMembers } = await cluster.client.unary(ManagementRpc.getClusterInfo, {});
  const members = consensusMembers.map(({ nodeId, learner }) => nodeId + (learner ? " (learner)" : "")).join();
  if (members !== holders.join()) throw new Error(`etcd's members are not the role's holders: ${members}`);
  for (const { name } of cluster.nodes) {
    if ((await consoleText(cluster.local, name)).includes("sandbox: init died")) throw new Error(`${name}'s init died`);
  }
}

/** Every node must take the present credentials, and none those from before a rotation of the CA or the owner key. */
async function credentialFaults(cluster: RunningCluster, first: Credentials): Promise<string[]> {
  const { keys } = await rotationOf(cluster);
  const wasRotated = keys.some(({ name, rotatedAt }) => rotatedAt && ["ca", "owner"].includes(name));
  const faults = [];
  for (const node of cluster.nodes) {
    const [now, before] = [await answerTo(node, cluster.context.credentials), await answerTo(node, first)];
    if (now !== "the call succeeded") faults.push(`${node.name} refuses the present credentials: ${now}`);
    if (wasRotated && !before.startsWith("UNAUTHENTICATED")) faults.push(`${node.name} takes replaced keys: ${before}`);
  }
  return faults;
}

/** One fault, or at times two that can strike different machines together. */
function nextKinds(choose: Chooser, kinds: string[]): string[] {
  const pair = [choose.among(kinds), choose.among(kinds)];
  return choose.below(3) === 0 && pair.every((kind) => !FAULTS[kind].everywhere) ? pair : pair.slice(0, 1);
}

async function strikeAndHeal(
  cluster: RunningCluster,
  where: Omit<Strike, "victim">,
  kinds: string[],
  say: ChaosOptions["say"],
) {
  const { choose } = where;
  const spared = cluster.nodes.map(({ name }) => name);
  const leader = (await cluster.leader({ timeoutMs: 3000 }).catch(() => undefined))?.name;
  const heals = [];
  for (const kind of kinds) {
    const [atLeader, index] = [choose.below(2) === 0, choose.below(spared.length)];
    const [victim] = spared.splice(atLeader && spared.includes(leader) ? spared.indexOf(leader) : index, 1);
    say(`${kind}: ${victim}${victim === leader ? ", the leader" : ""}`);
    heals.push(await FAULTS[kind].strike({ ...where, victim }));
  }
  await sleep(Math.max(...kinds.map((kind) => FAULTS[kind].leastMs ?? 0)) + 500 + choose.below(5000));
  for (const heal of heals) await heal();
  await sleep(choose.below(3000));
}

/** Strikes five sandbox nodes with seeded faults while clients write. It stops at the first rest that finds a violation. */
export async function runChaos(owner: Owner, options: ChaosOptions) {
  const { seed, faults, say } = options;
  const kubernetes = options.application || (options.kinds ?? []).some((kind) => FAULTS[kind].needsApplication);
  const kinds = options.kinds ?? Object.keys(FAULTS).filter((kind) => kubernetes || !FAULTS[kind].needsApplication);
  const cluster = await startOnSmallDisks(owner, kubernetes);
  const application = kubernetes ? await Application.start(owner, cluster) : undefined;
  const applies = await Applies.from(cluster);
  const first = cluster.context.credentials;
  const choose = chooser(seed, "faults");
  const clients = new Clients(cluster, chooser(seed, "roles"), options.clientPause);
  const audit = new StaleWriteAudit(cluster);
  const where = { local: cluster.local, choose, apply: () => clients.configureBy((value) => applies.apply(value)) };
  const violations: string[] = [];
  let struck = 0;
  try {
    while (struck < faults && violations.length === 0) {
      for (const restAt = Math.min(struck + FAULTS_BETWEEN_RESTS, faults); struck < restAt; ) {
        const next = nextKinds(choose, kinds).slice(0, faults - struck);
        await strikeAndHeal(cluster, where, next, (line) => say(`${++struck}: ${line}`));
      }
      await clients.holdRoles(async () => {
        await comeToRest(cluster, kubernetes);
        await applies.untilFinished(RECOVERY_MS);
        violations.push(...((await application?.check(RECOVERY_MS)) ?? []));
        violations.push(...(await audit.catchUp()), ...(await credentialFaults(cluster, first)));
      });
      say("healthy");
    }
    await clients.stop();
    await clients.readAll();
  } catch (error) {
    violations.push(messageOf(error));
    await clients.stop();
  }
  await application?.stop();
  violations.push(...violationsIn(clients.history));
  return { cluster, struck, audited: audit.audited, history: clients.history, applies, application, violations };
}

export function summaryOf(outcome: Awaited<ReturnType<typeof runChaos>>): string {
  const { struck, audited, history, applies, application, violations } = outcome;
  const count = (kind, result) => history.filter((each) => each.kind === kind && each.outcome === result).length;
  const moves = [...(application?.holders.values() ?? [])].reduce((sum, names) => sum + names.length - 1, 0);
  return [
    `${struck} faults`,
    `${count("write", "done")} writes acknowledged`,
    `${count("write", "unknown")} unanswered`,
    `${audited} audited in etcd`,
    `${count("read", "done")} values read`,
    `${applies.acknowledged} applies acknowledged`,
    ...(application ? [`${application.acknowledged.length} rows acknowledged`, `${moves} moves of an address`] : []),
    `${violations.length} violations`,
  ].join(", ");
}
