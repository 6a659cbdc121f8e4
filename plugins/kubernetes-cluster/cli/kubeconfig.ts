import { dirname } from "node:path";
import {
  type Context,
  cairnctlPath,
  configDirectory,
  connected,
  directEndpoint,
  listNodes,
  type OutputOptions,
  outputOption,
  progress,
  type Session,
  show,
  stateDirectory,
  subcommand,
} from "cairn-os/plugin/commands";
import { ManagementRpc, type Node } from "cairn-os/plugin/messages";
import { type Endpoint, formatEndpoint } from "cairn-os/plugin/network";
import { expiryMs } from "cairn-os/plugin/pki";
import { type Command, InvalidArgumentError, Option } from "commander";
import { KubernetesClient } from "../../kubernetes-client/api.ts";
import { API_SERVER_NAME, API_SERVER_PORT, CONTROLLER_ROLE } from "../../kubernetes-names/api.ts";
import { apiAddressOf } from "../../kubernetes-node/api.ts";
import { currentCredential, followCas, freshCredential, type KubernetesCredential } from "./credential.ts";

const EXEC_API = "client.authentication.k8s.io/v1";
const PROBE_MS = 5000;

interface KubeconfigFlags extends OutputOptions {
  stdout?: boolean;
  server?: string;
  credential?: boolean;
}

function parseServer(text: string): string {
  if (URL.canParse(text) && new URL(text).protocol === "https:") return text;
  throw new InvalidArgumentError(`Give a URL such as https://kubernetes.example:${API_SERVER_PORT}.`);
}

/** The address that moves between the controllers, if there is one and this computer reaches nodes at their own. */
async function sharedEndpoint(
  client: Session["client"],
  controllers: Node[],
  direct: Endpoint[],
): Promise<Endpoint | undefined> {
  if (!direct.some(({ host }) => controllers.some(({ status }) => status?.externalAddress === host))) return undefined;
  const host = apiAddressOf((await client.unary(ManagementRpc.getClusterInfo, {})).configuration);
  return host ? { host, port: API_SERVER_PORT } : undefined;
}

/** The controllers' shared address, or else the API server that is the first to say that it is ready. If none does, any. */
async function chooseServer({ client, context }: Session, credential: KubernetesCredential): Promise<string> {
  const controllers = (await listNodes(client)).filter(({ roles }) => Object.hasOwn(roles, CONTROLLER_ROLE));
  const known = (await Promise.all(controllers.map((node) => directEndpoint(context, node, API_SERVER_PORT)))).flatMap(
    (each) => each ?? [],
  );
  const shared = await sharedEndpoint(client, controllers, known);
  if (shared) return `https://${formatEndpoint(shared)}`;
  const endpoints = known.length > 0 ? known : (context.forwardedEndpoints?.[API_SERVER_PORT] ?? []);
  const asking = new AbortController();
  const timer = setTimeout(() => asking.abort(), PROBE_MS);
  const ifReady = async (endpoint: Endpoint): Promise<Endpoint> => {
    const api = new KubernetesClient({ servers: () => [endpoint], ca: credential.ca, identity: () => credential });
    await api.check(asking.signal, "/readyz").finally(() => api.close());
    return endpoint;
  };
  const ready = await Promise.any(endpoints.map(ifReady)).catch(() => undefined);
  clearTimeout(timer);
  asking.abort();
  const chosen = ready ?? known[0];
  if (!chosen && endpoints.length > 0) {
    throw new Error(
      'No API server is ready yet; "cairnctl cluster health" says why. Try again, or name one with --server.',
    );
  }
  if (!chosen) throw new Error("No controller's address is known to work from here. Name one with --server.");
  if (!ready)
    progress(`No API server is ready yet; "cairnctl cluster health" says why. Using ${formatEndpoint(chosen)}.`);
  return `https://${formatEndpoint(chosen)}`;
}

const pluginEnvironment = (): object[] => [
  { name: "XDG_CONFIG_HOME", value: dirname(configDirectory()) },
  { name: "XDG_STATE_HOME", value: dirname(stateDirectory()) },
];

/** The entry has absolute paths and directories, so that it works in whatever environment kubectl is started. */
function credentialPlugin({ name }: Context): object {
  return {
    apiVersion: EXEC_API,
    command: process.execPath,
    args: [cairnctlPath(), "kubeconfig", "--credential", `--context=${name}`],
    env: pluginEnvironment(),
    interactiveMode: "Never",
    installHint: 'Node.js or Cairn has moved. Run "cairnctl kubeconfig" again.',
  };
}

async function printCredential(session: Session): Promise<void> {
  const credential = await currentCredential(session);
  await followCas(session.context, credential);
  const { certificate, key } = credential;
  const expirationTimestamp = new Date(expiryMs(certificate)).toISOString();
  const status = { clientCertificateData: certificate, clientKeyData: key, expirationTimestamp };
  console.log(JSON.stringify({ apiVersion: EXEC_API, kind: "ExecCredential", status }));
}

async function kubeconfig(session: Session, flags: KubeconfigFlags): Promise<void> {
  if (flags.credential) return printCredential(session);
  const { entryName, kubeconfigPath, mergeInto, withEntry } = await import("./kubeconfig-file.ts");
  const credential = await freshCredential(session);
  const entry = {
    name: entryName(session.context.name),
    cluster: {
      server: flags.server ?? (await chooseServer(session, credential)),
      "tls-server-name": API_SERVER_NAME,
      "certificate-authority-data": Buffer.from(credential.ca).toString("base64"),
    },
    user: { exec: credentialPlugin(session.context) },
  };
  if (flags.stdout) return void process.stdout.write(withEntry("", entry));
  await mergeInto(kubeconfigPath(), entry);
  show(
    flags.output,
    { context: entry.name, path: kubeconfigPath() },
    () => `Context ${entry.name} is selected in ${kubeconfigPath()}. Try: kubectl get nodes`,
  );
}

/**
 * Removes what `kubeconfig` added for a context, but not an entry of that name from another configuration directory.
 */
export async function removeKubeconfigEntry(contextName: string): Promise<void> {
  const { entryName, kubeconfigPath, removeFrom } = await import("./kubeconfig-file.ts");
  await removeFrom(kubeconfigPath(), entryName(contextName), pluginEnvironment());
}

export function addKubeconfigCommand(program: Command): void {
  subcommand(
    program,
    "kubeconfig",
    "add the cluster to your kubeconfig, and select it",
    "cairnctl kubeconfig && kubectl get nodes",
  )
    .option("--stdout", "print a kubeconfig instead")
    .option(
      "--server <url>",
      "a load balancer or tunnel to the API servers (default: kubernetes.api_address, or one that is ready)",
      parseServer,
    )
    .addOption(
      new Option("--credential", "print a short-lived certificate; kubectl runs this").conflicts(["stdout", "server"]),
    )
    .addOption(outputOption().conflicts(["stdout", "credential"]))
    .action(connected(kubeconfig));
}
