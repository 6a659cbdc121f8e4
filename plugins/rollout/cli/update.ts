import { setTimeout as sleep } from "node:timers/promises";
import {
  type CommandTools,
  checkClusterUpdate,
  commandGroup,
  explainingInterrupt,
  factSheet,
  formatDuration,
  type OutputOptions,
  outputOption,
  progress,
  type Session,
  show,
  subcommand,
  table,
  toJson,
  UsageError,
  uploading,
  waitOption,
  withBundle,
  withSession,
} from "cairn-os/plugin/commands";
import { ClusterUpdateRpc, Rollout, RolloutPhase, RolloutState } from "cairn-os/plugin/messages";
import { Code, failedWith, upload } from "cairn-os/plugin/rpc";
import { joinUpload } from "cairn-os/plugin/updates";
import { type Command, InvalidArgumentError, Option } from "commander";
import { words } from "./views.ts";

const LOOK_EVERY_MS = 500;

interface Flags extends OutputOptions {
  maxUnavailable?: number;
  wait?: number | false;
}

function print(rollout: Rollout, { output }: OutputOptions): void {
  const { version, state, maxUnavailable, detail, nodes } = rollout;
  const facts = {
    Version: version,
    State: words(RolloutState, state),
    Detail: detail || undefined,
    "Max unavailable": String(maxUnavailable),
  };
  const rows = nodes.map((node) => [node.id, node.hostname, node.version, words(RolloutPhase, node.phase)]);
  show(
    output,
    toJson(Rollout, rollout),
    () => `${factSheet(facts)}\n\n${table([["ID", "HOSTNAME", "VERSION", "PHASE"], ...rows])}`,
  );
}

/** What has changed since an earlier look, as lines. */
function news(earlier: Rollout | undefined, now: Rollout): string[] {
  const phases = new Map(earlier?.nodes.map(({ id, phase }) => [id, phase]));
  const updated = now.nodes.filter(({ phase }) => phase === RolloutPhase.ROLLOUT_PHASE_UPDATED).length;
  const moved = now.nodes.filter(({ id, phase }) => phase !== (phases.get(id) ?? RolloutPhase.ROLLOUT_PHASE_WAITING));
  const lines = moved.map(
    ({ hostname, phase }) => `[${updated}/${now.nodes.length}] ${hostname}: ${words(RolloutPhase, phase)}`,
  );
  if (now.state === RolloutState.ROLLOUT_STATE_PAUSED && earlier?.state !== now.state)
    lines.push(
      now.detail
        ? `The rollout has paused: ${now.detail}\nMend that, or update the node with "cairnctl node update". Then run "cairnctl cluster update resume".`
        : "The rollout is paused.",
    );
  if (now.state === RolloutState.ROLLOUT_STATE_RUNNING && now.detail && now.detail !== earlier?.detail)
    lines.push(`  ${now.detail}`);
  return lines;
}

/** Follows a rollout to its end. A control plane of one or two is silent while a member reboots. */
async function follow({ client }: Session, flags: Flags): Promise<void> {
  const started = performance.now();
  let seen: Rollout | undefined;
  for (let silent = false; ; await sleep(LOOK_EVERY_MS)) {
    const now = await client.unary(ClusterUpdateRpc.getRollout, {}).catch((error: unknown) => {
      if (!seen || !failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)) throw error;
      if (!silent) progress("  waiting for the control plane to answer");
    });
    silent = !now;
    if (now) for (const line of news(seen, now)) progress(line);
    seen = now ?? seen;
    if (now && now.state !== RolloutState.ROLLOUT_STATE_RUNNING && now.state !== RolloutState.ROLLOUT_STATE_PAUSED)
      break;
    if (flags.wait && performance.now() - started > flags.wait) {
      throw new Error(`gave up after ${formatDuration(flags.wait)} waiting for the rollout, which goes on`);
    }
  }
  if (!seen) return;
  print(seen, flags);
  if (seen.state === RolloutState.ROLLOUT_STATE_ABORTED) throw new Error("The rollout was aborted.");
  if (seen.state !== RolloutState.ROLLOUT_STATE_HALTED) return;
  throw new Error(
    `The rollout has halted: ${seen.detail}\nStart one with a better bundle, or try again with "cairnctl cluster update resume".`,
  );
}

function watch(session: Session, flags: Flags): Promise<void> {
  const advice =
    'The rollout is not affected. "cairnctl cluster update watch" follows it; "pause" and "abort" stop it.';
  return explainingInterrupt(advice, () => follow(session, flags));
}

async function start(
  session: Session,
  flags: Flags,
  path: string,
  { versionRules, updateWarnings }: CommandTools,
): Promise<void> {
  const { maxUnavailable } = flags;
  const advice =
    'Unless "cairnctl cluster update status" shows that it has begun, no node is changed: run this command again.';
  const rollout = await withBundle(path, async (bundle) => {
    await checkClusterUpdate(await versionRules(), session.client, bundle);
    for (const warning of await updateWarnings(session.client, bundle.components)) progress(`Warning: ${warning}.`);
    return explainingInterrupt(advice, async () => {
      const { rolloutId } = await uploading(bundle, "Copying it to the other control-plane nodes", (pieces) =>
        upload(session.client, ClusterUpdateRpc.uploadBundle, joinUpload({}, pieces)),
      );
      return session.client.unary(ClusterUpdateRpc.startRollout, { rolloutId, maxUnavailable });
    });
  });
  progress('The cluster now updates itself, with or without this command. "cairnctl cluster update watch" follows it.');
  return flags.wait === false ? print(rollout, flags) : watch(session, flags);
}

function parseCount(text: string): number {
  if (!/^([1-9]\d?|100)$/.test(text)) throw new InvalidArgumentError("Give a whole number from 1 to 100.");
  return Number(text);
}

const maxUnavailableOption = (fallback: string): Option =>
  new Option(
    "--max-unavailable <count>",
    `how many workers may be out of service at once (default: ${fallback})`,
  ).argParser(parseCount);

/** Reads the parent's flags too, because `update` takes those that it shares with a subcommand wherever they stand. */
function action(work: (session: Session, flags: Flags) => Promise<void>) {
  return function (this: Command): Promise<void> {
    return withSession(this, (session) => work(session, this.optsWithGlobals<Flags>()));
  };
}

export function addClusterUpdateCommands(program: Command, tools: CommandTools): void {
  const cluster = commandGroup(program, "cluster");
  const update = subcommand(
    cluster,
    "update [bundle]",
    "take every node to a bundle's version, consensus members one at a time and then the workers",
    "cairnctl cluster update cairn-1.5.0.bundle --max-unavailable 2",
  )
    .addOption(maxUnavailableOption("1"))
    .addOption(waitOption("the rollout has ended; without it there is no limit", "7d"))
    .option("--no-wait", "return as soon as the cluster has the bundle")
    .addOption(outputOption())
    .action(function (this: Command, path: string | undefined) {
      if (path === undefined) throw new UsageError("Name a bundle, or one of status, watch, pause, resume and abort.");
      return withSession(this, (session) => start(session, this.opts<Flags>(), path, tools));
    });

  const add = (name: string, summary: string): Command =>
    subcommand(update, name, summary, `cairnctl cluster update ${name}`).addOption(outputOption());
  const { getRollout, pauseRollout, resumeRollout, abortRollout } = ClusterUpdateRpc;
  add("status", "show the latest rollout").action(
    action(async ({ client }, flags) => print(await client.unary(getRollout, {}), flags)),
  );
  add("watch", "follow the rollout; exit 0 only if it takes every node to the version").action(action(watch));
  add("pause", "reboot no further node").action(
    action(async ({ client }, flags) => print(await client.unary(pauseRollout, {}), flags)),
  );
  add("resume", "go on after a pause or a halt; a node that failed is tried again")
    .addOption(maxUnavailableOption("as before"))
    .action(
      action(async ({ client }, flags) =>
        print(await client.unary(resumeRollout, { maxUnavailable: flags.maxUnavailable }), flags),
      ),
    );
  add("abort", "end the rollout; nodes keep the versions that they have").action(
    action(async ({ client }, flags) => print(await client.unary(abortRollout, {}), flags)),
  );
}
