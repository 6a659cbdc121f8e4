// Machines that begin blank, and become nodes of a running cluster as an operator would make them.
import { mkdtemp, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { parse, stringify } from "yaml";
import { run } from "../../image/programs.ts";
import { BRIDGE } from "../../local/fabric/fabric.ts";
import { CAIRNCTL, outputOf, type Running, startProgram } from "./cairnctl.ts";
import type { LocalNode, RunningCluster } from "./cluster.ts";
import { type Owner, scratch, waitFor, waitForConsole } from "./machines.ts";

export const INSTALL_MS = 10 * 60_000;

export async function scratchFile(name: string, content: string | Buffer): Promise<string> {
  const path = join(await mkdtemp(join(scratch, "file-")), name);
  await writeFile(path, content);
  return path;
}

/** A file of parameters that register with the cluster. */
export async function registering(cluster: RunningCluster, more: object = {}): Promise<string> {
  const given = parse(await outputOf(cluster.cairnctl("params", "register")));
  return scratchFile("parameters.yaml", stringify({ ...given, time: { servers: [] }, ...more }));
}

/** The options that reach a machine in maintenance mode, once its console shows a code past `from`. */
export async function pairingWith(cluster: RunningCluster, machine: string, from = 0): Promise<string[]> {
  const { local } = cluster;
  const [, code] = await waitForConsole(local, machine, /^Pairing code: (\S+)$/m, { from, ms: INSTALL_MS });
  const options = ["--endpoint", (await local.machine(machine)).endpoint, "--code", code];
  await waitFor(`${machine} to answer`, () => outputOf(cluster.cairnctl("node", "routes", ...options)), {
    cluster: local,
  });
  return options;
}

/** Waits for a machine's node to register, approves it, and waits until the cluster is healthy. */
export async function approved(cluster: RunningCluster, name: string): Promise<LocalNode> {
  const { local } = cluster;
  const machine = await local.machine(name);
  const isNew = ({ id }) => !cluster.nodes.some(({ nodeId }) => nodeId === id);
  const [, id] = await waitForConsole(local, name, /^ {2}ID +(cairn-\w+)/m, { ms: INSTALL_MS });
  const look = async () => (await cluster.json("node", "list")).find((node) => node.id === id && isNew(node));
  const { hostname } = await waitFor(`${name} to register`, look, { cluster: local });
  await outputOf(cluster.cairnctl("node", "approve", id));
  await local.recordNode(name, { nodeId: id, hostname });
  cluster.nodes.push({ ...machine, nodeId: id, hostname });
  await cluster.waitForHealth();
  return cluster.nodes.at(-1);
}

/** Runs `image serve` in the fabric, beside its DHCP server, until `t` ends. */
export async function serveImage(
  t: Owner,
  { local }: Pick<RunningCluster, "local">,
  ...options: string[]
): Promise<Running> {
  const command = [CAIRNCTL, "image", "serve", "--interface", BRIDGE, "--image", local.image, ...options];
  const [program, ...args] = await local.fabricCommand(["setpriv", "--pdeathsig=TERM", process.execPath, ...command]);
  const server = startProgram(program, args);
  t.teardown(() => server.child.kill() && server.ended);
  await Promise.race([waitFor("the server", () => server.stderr.includes("Serving on")), outputOf(server.ended)]);
  return server;
}

/** A NoCloud volume, made by cloud-localds. */
export async function noCloudVolume(userData: string, hostname: string, networkConfig: object): Promise<string> {
  const [volume, network] = [await scratchFile("seed.iso", ""), await scratchFile("network", stringify(networkConfig))];
  await run("cloud-localds", [`--hostname=${hostname}`, `--network-config=${network}`, volume, userData]);
  return volume;
}
