import type { Command } from "commander";
import { buildImage, buildRoot, rebundleInit } from "../../../image/build.ts";
import { pluginsNamedBy } from "../../../image/built-in-plugins.ts";
import { reportSaving } from "../../../image/saving.ts";
import { userFileName } from "../../../lib/files/user-file.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import { printable } from "../../../lib/text/text.ts";
import { type ClusterOptions, type DriverName, LocalCluster } from "../../../local/cluster.ts";
import { checkHost } from "../../../local/host-needs.ts";
import { MAX_MACHINES } from "../../../local/record/address-plan.ts";
import { clusterDirectory } from "../../../local/record/record.ts";
import { ManagementRpc, type Node } from "../../../proto/generated/index.ts";
import { requireHost } from "../../../setup/check.mjs";
import { findContext, removeLocalContexts, selectContext } from "../../contexts/contexts.ts";
import { ownSigner } from "../../contexts/secure-boot-key.ts";
import { hooksNamed } from "../../extensions/extensions.ts";
import {
  claimLocalCluster,
  foundCluster,
  readShape,
  type Shape,
  waitUntilUsable,
} from "../../local-clusters/founding.ts";
import { nodeJson, nodeTable } from "../../output/node-views.ts";
import { type OutputOptions, show, table } from "../../output/output.ts";
import { interruptibly, progress, UsageError } from "../../output/terminal.ts";
import type { Patience } from "../../output/waiting.ts";
import type { GlobalOptions } from "../../session/global-options.ts";
import { listNodes } from "../../session/nodes.ts";
import { openSession, type Session } from "../../session/session.ts";
import { planApply } from "../../settings/apply.ts";
import { changesText } from "../../settings/changes.ts";
import { type ParsedFile, parseClusterFile } from "../../settings/cluster-file.ts";
import { fixedSettingsIn } from "../../settings/founding.ts";

export const STEP_MS: Readonly<Record<DriverName, number>> = { qemu: 15 * 60_000, sandbox: 3 * 60_000 };

interface UpFlags extends Shape, OutputOptions {
  name: string;
  driver: DriverName;
  offline?: boolean;
  secureBoot?: boolean;
  file?: string;
  image?: string;
  plugin?: string[];
  without?: string[];
  wait?: number;
}

async function bootSource(
  { driver, image, plugin, without, secureBoot }: UpFlags,
  signal: AbortSignal,
): Promise<Partial<ClusterOptions>> {
  if (image !== undefined) return { image };
  const job = { signal, onProgress: progress };
  const build = { ...job, ...(await rebundleInit(job, plugin, without)) };
  if (without) await reportSaving(build, plugin);
  const signer = secureBoot ? await ownSigner() : undefined;
  return driver === "qemu" ? { image: (await buildImage({ ...build, signer })).raw } : { root: await buildRoot(build) };
}

/** Returns the IDs of the nodes whose roles the file decides. */
async function applyFile(session: Session, file: ParsedFile): Promise<readonly string[]> {
  const { changes, nodesWithRoleRules, carryOut } = await planApply(session, file);
  await carryOut(false);
  if (changes.length > 0) progress(`Applied ${userFileName(file.path)}:\n${changesText(changes)}`);
  return nodesWithRoleRules;
}

/** Makes a cluster. It is removed after an interruption, but kept after a failure, because its consoles show why. */
async function create(
  flags: UpFlags,
  file: ParsedFile | undefined,
  timeoutMs: number,
  signal: AbortSignal,
): Promise<Session> {
  const { name, driver, offline = false, secureBoot = false } = flags;
  const fromFile = file && {
    configuration: await fixedSettingsIn(file),
    configure: (session: Session) => applyFile(session, file),
  };
  if (flags.image === undefined) requireHost("image", driver);
  await checkHost(driver, offline);
  const cluster = await LocalCluster.create({
    ...(await bootSource(flags, signal)),
    name,
    driver,
    offline,
    secureBoot,
    signal,
  });
  if (driver === "qemu" && cluster.accelerator === "tcg")
    progress("KVM does not work here: emulating, which is slower");
  try {
    await removeLocalContexts(name);
    const patience = { ms: flags.wait ?? STEP_MS[driver], signal, onProgress: progress, timeoutMs };
    const { session } = await foundCluster(cluster, { ...flags, ...fromFile }, patience);
    if (!signal.aborted) return session;
    session.client.close();
    throw signal.reason;
  } catch (error) {
    if (!signal.aborted && (await cluster.machines()).length > 0) {
      const advice = `"cairnctl local console m1 --name ${name}" shows a console; "cairnctl local down --name ${name}" removes the cluster.`;
      throw new Error(`${messageOf(error)}\n${advice}`, { cause: error });
    }
    progress(`Removing local cluster ${name}`);
    await cluster.down();
    await removeLocalContexts(name);
    throw error;
  }
}

/** Throws if the existing cluster differs from what the flags ask for. */
async function checkSameCluster(cluster: LocalCluster, flags: UpFlags, command: Command): Promise<void> {
  const removal = `Remove it with "cairnctl local down --name ${cluster.name}", or choose another --name.`;
  const shape = await readShape(cluster);
  if (!shape) throw new Error(`Local cluster ${cluster.name} is still being made, or was never finished. ${removal}`);
  const present = {
    ...shape,
    driver: cluster.driver,
    offline: cluster.offline,
    secureBoot: cluster.secureBoot,
    image: undefined,
    plugin: undefined,
  };
  const differing = command.options.filter((option) => {
    const key = option.attributeName() as keyof typeof present;
    if (option.long === "--without")
      return flags.leftOut !== undefined && flags.leftOut.join() !== shape.leftOut?.join();
    return key in present && command.getOptionValueSource(key) === "cli" && flags[key] !== present[key];
  });
  if (differing.length === 0) return;
  const names = differing.map(({ long }) => long).join(" and ");
  throw new Error(`Local cluster ${cluster.name} exists, and ${names} cannot be changed. ${removal}`);
}

async function resume(cluster: LocalCluster, timeoutMs: number, patience: Patience): Promise<Session> {
  const machines = await cluster.machines();
  const steps = [
    ["start", "Starting", machines.filter(({ power }) => power === "off")],
    ["resume", "Resuming", machines.filter(({ power }) => power === "paused")],
    ["heal", "Reconnecting", machines.filter(({ isolated }) => isolated)],
  ] as const;
  progress(`Found local cluster ${cluster.name}`);
  for (const [action, doing, those] of steps.filter((step) => step[2].length > 0)) {
    const names = those.map(({ name }) => name);
    progress(`${doing} ${names.join(", ")}`);
    await cluster[action](...names);
  }
  const context =
    (await findContext(cluster.name)) ?? (await claimLocalCluster(cluster, machines[0]?.endpoint ?? "", patience));
  const session = openSession(context, timeoutMs);
  await waitUntilUsable(session, patience);
  return session;
}

async function nextCommands(name: string, nodes: readonly Node[], problems: readonly string[]): Promise<string> {
  const node = nodes.map(({ hostname }) => hostname).sort()[0] ?? "NODE";
  const suggestions = (await hooksNamed("local")).map((feature) => feature.suggestion?.(nodes));
  // Under npm, the command is on the PATH only through npx.
  const cairnctl = process.env.npm_command ? "npx cairnctl" : "cairnctl";
  const rows = [
    ["cluster info", "the leader, the members and the configuration"],
    [`node services ${node}`, "what the node runs"],
    [`node logs ${node} -f`, "its logs, as they come"],
    ...suggestions.filter((suggestion) => suggestion !== undefined),
    ["local add", "one more node"],
    ["local down", "remove it all"],
  ].map(([command, purpose = ""]) => [`  ${cairnctl} ${command}`, purpose]);
  const said = problems.map((problem) => `${printable(problem)}\n`).join("");
  return `\n${said}Local cluster ${name} is ${said ? "up" : "healthy"}, and its context is selected. Try:\n${table(rows)}`;
}

export async function up(given: UpFlags, command: Command): Promise<void> {
  const flags = { ...given, leftOut: given.without && (await pluginsNamedBy(given.without)) };
  const { name } = flags;
  const { timeout } = command.optsWithGlobals<GlobalOptions>();
  clusterDirectory(name);
  if (flags.controlPlanes + flags.workers > MAX_MACHINES) {
    throw new UsageError(`A local cluster has at most ${MAX_MACHINES} machines.`);
  }
  if (flags.image !== undefined && flags.driver !== "qemu") throw new UsageError("--image is for the qemu driver.");
  if (flags.secureBoot && flags.driver !== "qemu") throw new UsageError("--secure-boot is for the qemu driver.");
  const namesake = await findContext(name);
  if (namesake && namesake.localCluster !== name) {
    throw new Error(`The context named ${name} belongs to another cluster. Choose another --name.`);
  }
  const file = flags.file === undefined ? undefined : await parseClusterFile(flags.file);
  let session: Session;
  if ((await LocalCluster.list()).includes(name)) {
    const cluster = await LocalCluster.open(name);
    await checkSameCluster(cluster, flags, command);
    const patience = { ms: flags.wait ?? STEP_MS[cluster.driver], onProgress: progress };
    session = await resume(cluster, timeout, patience);
    if (file) await applyFile(session, file).then(() => waitUntilUsable(session, patience));
  } else session = await interruptibly((signal) => create(flags, file, timeout, signal));
  await selectContext(name);
  const health = session.client.unary(ManagementRpc.getClusterHealth, {});
  const [nodes, { problems }] = await Promise.all([listNodes(session.client), health]).finally(() =>
    session.client.close(),
  );
  show(flags.output, nodes.map(nodeJson), () => nodeTable(nodes));
  progress(await nextCommands(name, nodes, problems));
}
