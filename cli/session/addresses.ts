// Where a context's cluster can be reached, beyond the endpoints that the context lists.
import { lookup } from "node:dns/promises";
import { mkdir, readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { writeAtomically } from "../../lib/files/files.ts";
import { configDirectory } from "../../lib/files/user-directories.ts";
import { API_PORT, type Endpoint, formatEndpoint, parseEndpoint } from "../../lib/network/endpoint.ts";
import { originOf } from "../../lib/pki/lineage.ts";
import { LOOPBACK } from "../../local/fabric/port-forwards.ts";
import { clusterDirectory, type MachineRecord, readRecord } from "../../local/record/record.ts";
import { forwardedPluginPorts } from "../../plugins/list.ts";
import type { ClusterInfo, Node } from "../../proto/generated/index.ts";
import { type Context, MAX_ENDPOINTS } from "../contexts/context-file.ts";

/** The addresses have a file of their own, so that learning one never rewrites a file that holds a key. */
const rememberedPath = ({ credentials }: Context): string =>
  join(configDirectory(), "control-planes", `${originOf(credentials.caCertificate)}.json`);

/** The addresses are only a hint: if they cannot be read, they are learnt again. */
async function remembered(context: Context): Promise<Endpoint[]> {
  try {
    const { format, endpoints } = JSON.parse(await readFile(rememberedPath(context), "utf8"));
    return format === 1 ? endpoints.slice(0, MAX_ENDPOINTS).map(parseEndpoint) : [];
  } catch {
    return [];
  }
}

async function localMachines({ localCluster }: Context): Promise<MachineRecord[]> {
  if (localCluster === undefined) return [];
  return (await readRecord(clusterDirectory(localCluster))).machines;
}

const forwardTo = ({ ports }: MachineRecord, port: number): Endpoint => ({ host: LOOPBACK, port: ports[port] ?? port });

/** The endpoints to try. For a local cluster that is every machine, since the control plane may have moved to any. */
export async function endpointsOf(context: Context): Promise<Endpoint[]> {
  if (context.localCluster !== undefined)
    return (await localMachines(context)).map((machine) => forwardTo(machine, API_PORT));
  const all = [...context.endpoints, ...(await remembered(context))];
  return [...new Map(all.map((endpoint) => [formatEndpoint(endpoint), endpoint])).values()];
}

/** For a context that is handed to another user, who cannot read a local cluster's record. */
export async function forwardedEndpointsOf(context: Context): Promise<Context["forwardedEndpoints"]> {
  if (context.localCluster === undefined) return context.forwardedEndpoints;
  const machines = await localMachines(context);
  return Object.fromEntries(
    forwardedPluginPorts().map((port) => [port, machines.map((each) => forwardTo(each, port))]),
  );
}

/**
 * Stores the control plane's addresses, but only if the one that was reached is among them. Behind a tunnel or a
 * forwarded port, the same addresses may belong to unrelated machines on this computer's network.
 */
export async function rememberControlPlane(context: Context, reached: Endpoint, info: ClusterInfo): Promise<void> {
  if (context.localCluster !== undefined || reached.port !== API_PORT) return;
  const addresses = (info.directory?.nodes ?? []).map(({ address }) => address).filter(Boolean);
  if (!(await lookup(reached.host, { all: true })).some(({ address }) => addresses.includes(address))) return;
  const endpoints = addresses.map((host) => formatEndpoint({ host, port: API_PORT })).sort();
  if (endpoints.join() === (await remembered(context)).map(formatEndpoint).join()) return;
  await mkdir(dirname(rememberedPath(context)), { recursive: true, mode: 0o700 });
  await writeAtomically(rememberedPath(context), `${JSON.stringify({ format: 1, endpoints })}\n`);
}

/** Where one node can be dialled from here, if that is known. */
export async function directEndpoint(
  context: Context,
  { id, status }: Node,
  port = API_PORT,
): Promise<Endpoint | undefined> {
  const host = status?.externalAddress;
  const machine = (await localMachines(context)).find(({ nodeId, nics }) => nodeId === id || nics[0].address === host);
  if (machine) return forwardTo(machine, port);
  return host && (await remembered(context)).length > 0 ? { host, port } : undefined;
}
