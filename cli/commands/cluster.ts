import type { Command } from "commander";
import { fingerprint } from "../../lib/pki/certificates.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { excerpt } from "../../lib/text/text.ts";
import {
  ClusterConfiguration,
  type ClusterHealth,
  ClusterInfo,
  Event,
  ManagementRpc,
} from "../../proto/generated/index.ts";
import { formatTime, type Json, toJson } from "../output/messages.ts";
import { factSheet } from "../output/node-views.ts";
import { type OutputOptions, outputOption, show, subcommand, table } from "../output/output.ts";
import { progress } from "../output/terminal.ts";
import { GaveUp, waitForHealth, waitOption } from "../output/waiting.ts";
import { endpointOption } from "../session/node-access.ts";
import { listNodes, nameOf } from "../session/nodes.ts";
import { ownProblems } from "../session/own-problems.ts";
import { connected, type Session } from "../session/session.ts";
import { fingerprintOption, ownerOption } from "../session/trust-options.ts";

/** A long value is cut here; `export` has it whole. */
async function configurationText(configuration: ClusterConfiguration | null): Promise<string> {
  const { renderDocument } = await import("../../lib/parameters/render.ts");
  const settings = Object.entries(configuration?.settings ?? {}).map(([path, json]) => [path, excerpt(json, 200)]);
  return renderDocument(ClusterConfiguration, { ...configuration, settings: Object.fromEntries(settings) }).trimEnd();
}

async function info({ client, context }: Session, { output }: OutputOptions): Promise<void> {
  const cluster = await client.unary(ManagementRpc.getClusterInfo, {});
  const nodes = await listNodes(client);
  const json = toJson(ClusterInfo, cluster);
  const members = ((json.consensusMembers ?? []) as Json[]).map((member) => ({ ...member, learner: !!member.learner }));
  const named = (id: string): string => nameOf(nodes.find((node) => node.id === id) ?? { id, hostname: "" });
  const configuration = await configurationText(cluster.configuration);
  show(output, { leaderId: "", configuration: {}, ...json, consensusMembers: members }, () =>
    factSheet({
      Context: context.name,
      Leader: named(cluster.leaderId),
      Members: cluster.consensusMembers.map(({ nodeId, learner }) => named(nodeId) + (learner ? ", a learner" : "")),
      Nodes: String(nodes.length),
      "CA fingerprint": fingerprint(cluster.caCertificate),
      Configuration: configuration.split("\n"),
    }),
  );
}

/** A cluster that does not answer is an unhealthy one, so that a script always gets a report. */
async function healthOf(
  session: Session,
  wait: number | undefined,
): Promise<Pick<ClusterHealth, "problems" | "warnings" | "secureBootNodes">> {
  const { client } = session;
  try {
    if (wait !== undefined) await waitForHealth(client, { ms: wait, onProgress: progress });
    const { problems, warnings, secureBootNodes } = await client.unary(ManagementRpc.getClusterHealth, {});
    return { problems: wait === undefined ? problems : [], warnings, secureBootNodes };
  } catch (error) {
    if (!(error instanceof GaveUp || failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED))) throw error;
    const cause = messageOf(error)
      .replace(/:\n\s*/g, ": ")
      .replace(/\n\s*/g, "; ");
    return { problems: [cause, ...(await ownProblems(session))], warnings: [], secureBootNodes: 0 };
  }
}

async function health(session: Session, { output, wait }: OutputOptions & { wait?: number }): Promise<void> {
  const { problems, warnings, secureBootNodes } = await healthOf(session, wait);
  const healthy = problems.length === 0;
  if (!healthy) process.exitCode = 1;
  const lines = [
    healthy ? "The cluster is healthy." : "The cluster is not healthy:",
    ...problems.map((each) => `- ${each}`),
    ...(secureBootNodes > 0 ? [`Secure Boot is on for ${secureBootNodes} of its nodes.`] : []),
    ...warnings.map((each) => `Warning: ${each}`),
  ];
  const json = {
    healthy,
    problems,
    ...(warnings.length > 0 && { warnings }),
    ...(secureBootNodes > 0 && { secureBootNodes }),
  };
  show(output, json, () => table(lines.map((line) => [line])));
}

async function events({ client }: Session, { output }: OutputOptions): Promise<void> {
  const all = (await client.unary(ManagementRpc.getEvents, {})).events;
  const row = ({ time, actor, action, nodeId, detail }: Event) => [
    formatTime(time),
    actor,
    action,
    nodeId || "-",
    detail,
  ];
  show(
    output,
    all.map((event) => toJson(Event, event)),
    () => table([["TIME", "ACTOR", "ACTION", "NODE", "DETAIL"], ...all.map(row)]),
  );
}

async function configure(session: Session, operands: string[], { output }: OutputOptions): Promise<void> {
  const configuration = await (await import("./configure.ts")).configureCluster(session, operands);
  const text = await configurationText(configuration);
  show(output, toJson(ClusterConfiguration, configuration ?? ClusterConfiguration.create()), () =>
    table(text.split("\n").map((line) => [line])),
  );
}

export function addClusterCommands(program: Command): void {
  const cluster = subcommand(program, "cluster", "claim, inspect and configure a cluster", "cairnctl cluster health");

  subcommand(
    cluster,
    "claim",
    "trade the owner key for a certificate, and save it as the context that --context names",
    "cairnctl cluster claim --endpoint 192.0.2.10 --context prod",
  )
    .addOption(endpointOption("a control-plane node (default: the context's, to renew its certificate)"))
    .addOption(fingerprintOption("--ca-fingerprint", "the CA to expect, as the node's console shows it"))
    .addOption(ownerOption())
    .option("-y, --yes", "replace another context of that name without asking")
    .addOption(outputOption())
    .action(async (flags, command) => (await import("./cluster-claim.ts")).claim(flags, command));

  subcommand(cluster, "info", "show the leader, the consensus members and the configuration", "cairnctl cluster info")
    .addOption(outputOption())
    .action(connected(info));

  subcommand(
    cluster,
    "health",
    "exit 0 if every node, role and quorum is well; else say what is not",
    "cairnctl cluster health --wait 5m",
  )
    .addOption(waitOption("the cluster is healthy"))
    .addOption(outputOption())
    .action(connected(health));

  subcommand(cluster, "events", "show who changed what and when, oldest first", "cairnctl cluster events -o json")
    .addOption(outputOption())
    .action(connected(events));

  subcommand(
    cluster,
    "configure <path=value...>",
    "change settings, all or none; a value is JSON or a bare string, and PATH- returns one to its default",
    "cairnctl cluster configure update.trial_timeout_seconds=900 certificates.user_lifetime_seconds-",
  )
    .addOption(outputOption())
    .action(connected(configure));
}
