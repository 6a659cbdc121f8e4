import type { Command } from "commander";
import { type Endpoint, formatEndpoint } from "../../lib/network/endpoint.ts";
import { fingerprint } from "../../lib/pki/certificates.ts";
import { LocalCluster } from "../../local/cluster.ts";
import { type Context, checkContextName, expiryOf, sameIdentity } from "../contexts/context-file.ts";
import { adoptContext, listContexts, loadContext } from "../contexts/contexts.ts";
import { findOwner, type Owner, ownerPath, ownersIn, readOwner } from "../contexts/owner.ts";
import { type OutputOptions, show } from "../output/output.ts";
import { progress } from "../output/terminal.ts";
import { endpointsOf } from "../session/addresses.ts";
import { claimCluster } from "../session/claim.ts";
import type { GlobalOptions } from "../session/global-options.ts";

interface ClaimFlags extends OutputOptions {
  endpoint?: Endpoint;
  caFingerprint?: string;
  owner?: string;
  yes?: boolean;
}

/** The local cluster with a machine at one of these endpoints. */
async function localClusterAt(endpoints: readonly Endpoint[]): Promise<LocalCluster | undefined> {
  for (const name of await LocalCluster.list()) {
    const cluster = await LocalCluster.open(name).catch(() => undefined);
    const machines = (await cluster?.machines()) ?? [];
    if (machines.some(({ endpoint }) => endpoints.map(formatEndpoint).includes(endpoint))) return cluster;
  }
  return undefined;
}

async function usualOwners(localOwner: Owner | undefined): Promise<Owner[]> {
  const owners = [localOwner, await findOwner(ownerPath())].filter((owner) => owner !== undefined);
  if (owners.length > 0) return owners;
  throw new Error(`There is no owner key in ${ownerPath()}. Name the one that "params bootstrap" made with --owner.`);
}

export async function claim(flags: ClaimFlags, command: Command): Promise<void> {
  const { context: name, timeout } = command.optsWithGlobals<GlobalOptions>();
  if (name !== undefined) checkContextName(name);
  const renewed = flags.endpoint ? undefined : await loadContext(name);
  const endpoints = renewed ? await endpointsOf(renewed) : flags.endpoint ? [flags.endpoint] : [];
  const local = await localClusterAt(endpoints);
  const localOwner = local && (await findOwner(ownerPath(local.directory)));
  const owners = flags.owner === undefined ? await usualOwners(localOwner) : [await readOwner(flags.owner)];
  const contexts = await listContexts();
  const caOf = ({ credentials }: Context): string => fingerprint(credentials.caCertificate);
  const cluster = flags.caFingerprint === undefined ? renewed?.credentials.caCertificate : undefined;
  const trust = { required: flags.caFingerprint, cluster, known: contexts.map(caOf) };
  const done = new AbortController();
  const patience = { ms: timeout, signal: done.signal, onProgress: endpoints.length > 1 ? undefined : progress };
  const credentials = await Promise.any(endpoints.map((endpoint) => claimCluster(endpoint, owners, trust, patience)))
    .catch(({ errors }: AggregateError) => Promise.reject(errors[0]))
    .finally(() => done.abort());

  const isLocal = localOwner && ownersIn(localOwner).some(({ keys }) => keys === credentials.keys);
  const localCluster = isLocal ? local?.name : undefined;
  const ca = fingerprint(credentials.caCertificate);
  const fresh: Context = { name: localCluster ?? `cluster-${ca.slice(0, 8)}`, endpoints, credentials, localCluster };
  const earlier = renewed ?? contexts.find((context) => sameIdentity(context, fresh));
  const claimed = { ...fresh, name: name ?? earlier?.name ?? fresh.name };
  await adoptContext({ ...claimed, endpoints: renewed?.endpoints ?? endpoints }, flags.yes);
  const expires = expiryOf(claimed).toISOString();
  const text = `Claimed the cluster. Context ${claimed.name} is selected, and valid until ${expires}.`;
  show(flags.output, { context: claimed.name, caFingerprint: ca, expires }, () => text);
}
