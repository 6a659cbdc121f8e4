import { randomBytes } from "node:crypto";
import {
  type Context,
  confirm,
  contextIfAny,
  explainingInterrupt,
  type GlobalOptions,
  LOOK_MS,
  type OutputOptions,
  openSession,
  presentedId,
  progress,
  show,
  UsageError,
} from "cairn-os/plugin/commands";
import {
  adoptContext,
  checkContextName,
  claimCluster,
  endpointsOf,
  forgetSpeakers,
  type Owner,
  ownerCredentials,
  ownersIn,
  type Presented,
  peekCertificates,
  sameCluster,
} from "cairn-os/plugin/contexts";
import { ManagementRpc, RecoveryRpc } from "cairn-os/plugin/messages";
import { type Endpoint, formatEndpoint } from "cairn-os/plugin/network";
import { areRelated, claimProof, fingerprint, publicKeyOf } from "cairn-os/plugin/pki";
import { type Caller, Channel, Code, failedWith, fromMillis, sameBytes } from "cairn-os/plugin/rpc";
import { messageOf } from "cairn-os/plugin/text";
import type { Command } from "commander";
import { ADVICE_AFTER_RECOVERY } from "../../consensus/api.ts";
import { type BackupTrust, type CheckedBackup, checkBackup } from "./backup-file.ts";

const LEADER_PATIENCE_MS = 3000;
const OTHER_CA =
  "Warning: the CA was rotated between this backup and the context. The backup's keys come back with it, and nodes that have a later CA must be reset.";

interface RestoreFlags extends OutputOptions, BackupTrust {
  endpoint?: Endpoint;
  node?: string;
  force?: boolean;
  wait: number;
  yes?: boolean;
}

/** The backup holds the cluster's keys, so it goes only to a node that knows the claim secret or has the given ID. */
async function dialBlankNode(endpoint: Endpoint, { owner, manifest }: CheckedBackup, expectedId: string | undefined) {
  const presented = await peekCertificates(endpoint, LOOK_MS);
  const [at, id] = [formatEndpoint(endpoint), presentedId(presented)];
  if (sameBytes(presented.root.raw, manifest.caCertificate)) {
    throw new Error(
      `${at} is in this cluster already. If that is the work of a restore, run "cairnctl cluster claim".`,
    );
  }
  if (!presented.leaf.raw.equals(presented.root.raw)) throw new Error(`${at} belongs to another cluster.`);
  for (const each of ownersIn(owner)) {
    const channel = await identifyAs(each, endpoint, presented, expectedId);
    if (channel) return { endpoint, id, channel };
  }
  throw new Error(`${at} is not waiting for this owner's backup. Boot it with "cairnctl params bootstrap --restore".`);
}

/** Undefined if the node does not wait for a backup from this owner. */
async function identifyAs(owner: Owner, endpoint: Endpoint, presented: Presented, expectedId: string | undefined) {
  const [at, id] = [formatEndpoint(endpoint), presentedId(presented)];
  const channel = new Channel(endpoint, await ownerCredentials(owner, presented.root.raw), id);
  try {
    const nonce = randomBytes(32);
    const { proof } = await channel.unary(RecoveryRpc.identifyBlankNode, { nonce }, { timeoutMs: LOOK_MS });
    const key = publicKeyOf(presented.leaf);
    const isProven = key && owner.claimSecret && sameBytes(proof, claimProof(owner.claimSecret, key, nonce));
    if (expectedId === undefined ? isProven : expectedId === id) return channel;
    throw new Error(`Nothing shows that ${at} is your node. Read its ID off its console, and pass that as --node.`);
  } catch (error) {
    channel.close();
    if (!failedWith(error, Code.UNAVAILABLE, Code.UNAUTHENTICATED)) throw error;
    return undefined;
  }
}

async function hasLeader(context: Context): Promise<boolean> {
  const { client } = openSession(context, LEADER_PATIENCE_MS);
  const answered = client.unary(ManagementRpc.getClusterInfo, {}).then(Boolean, () => false);
  return answered.finally(() => client.close());
}

async function send(node: Caller, backup: CheckedBackup, timeoutMs: number): Promise<void> {
  async function* requests() {
    yield { time: fromMillis(Date.now()), formerOwnerPublicKey: backup.manifest.ownerPublicKey };
    for await (const data of backup.archive()) yield { data };
  }
  try {
    for await (const _ of node.stream(RecoveryRpc.restoreCluster, requests(), { timeoutMs }));
  } catch (error) {
    if (failedWith(error, Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION)) throw error;
    throw new Error(`The restore did not finish: ${messageOf(error)}\nIt is safe to run this command again.`);
  }
}

export async function restore(file: string, flags: RestoreFlags, command: Command): Promise<void> {
  const named = command.optsWithGlobals<GlobalOptions>().context;
  if (named !== undefined) checkContextName(named);
  const chosen = await contextIfAny(command);
  const backup = await checkBackup(file, flags, chosen);
  const { caCertificate, time } = backup.manifest;
  const context = chosen && areRelated(chosen.credentials.caCertificate, caCertificate) ? chosen : undefined;
  const endpoints = flags.endpoint ? [flags.endpoint] : context && (await endpointsOf(context));
  if (!endpoints) throw new UsageError("Give the blank node's address with --endpoint.");
  if (context && !flags.force && (await hasLeader(context))) {
    throw new Error("The cluster still has a leader, and a restore would make a second one. Stop it, or pass --force.");
  }
  const dials = endpoints.map((endpoint) => dialBlankNode(endpoint, backup, flags.node));
  const results = await Promise.allSettled(dials);
  const blank = results.flatMap((result) => (result.status === "fulfilled" ? [result.value] : []));
  const [node] = blank;
  try {
    if (!node) throw new Error(results.map((result) => "reason" in result && messageOf(result.reason)).join("\n"));
    if (blank.length > 1) throw new UsageError("Several nodes are waiting for a backup. Choose one with --endpoint.");
    if (context && !sameBytes(context.credentials.caCertificate, caCertificate)) progress(OTHER_CA);
    await confirm(`Restore the state of ${time.toISOString()} on ${node.id}? All later changes are lost.`, flags.yes);
    progress(`Restoring on ${node.id}`);
    await explainingInterrupt("It is safe to run this command again.", () => send(node.channel, backup, flags.wait));
  } finally {
    for (const { channel } of blank) channel.close();
  }
  const ca = fingerprint(caCertificate);
  const patience = { ms: flags.wait, onProgress: progress };
  const claim = `cairnctl cluster claim --endpoint ${formatEndpoint(node.endpoint)} --ca-fingerprint ${ca}`;
  const credentials = await explainingInterrupt(
    `${node.id} has the backup, and goes on. To finish, run "${claim}".`,
    () => claimCluster(node.endpoint, [backup.owner], { required: ca }, patience),
  );
  const name = named ?? context?.name ?? `cluster-${ca.slice(0, 8)}`;
  const restored = { name, credentials, endpoints: [node.endpoint], localCluster: context?.localCluster };
  await forgetSpeakers(restored);
  await adoptContext(restored, flags.yes || (chosen && sameCluster(chosen, restored)));
  show(
    flags.output,
    { id: node.id, outcome: "restored", context: name },
    () => `Restored the cluster on ${node.id}. Context ${name} is selected.`,
  );
  progress(ADVICE_AFTER_RECOVERY);
}
