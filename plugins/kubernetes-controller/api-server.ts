// Runs the API server with the operator's settings, renews the controller's certificates, and follows the audit log.
import { mkdir } from "node:fs/promises";
import { dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { nextChange, restartOnChange, runProcess, type Scope, sleep, type Value } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { familyOf } from "cairn-os/plugin/network";
import { egressEnvironment, egressOf } from "../cairn-machine/api.ts";
import type { Consensus } from "../consensus/api.ts";
import { isRenewalDue, type KubernetesClient, RENEWAL_CHECK_MS, runProgram } from "../kubernetes-client/api.ts";
import type { Pki } from "../kubernetes-cluster/api.ts";
import { CLUSTER_DOMAIN } from "../kubernetes-names/api.ts";
import {
  apiAddressOf,
  featureGatesOf,
  type KubernetesNode,
  kubernetesLifetimeMs,
  serviceRangesOf,
} from "../kubernetes-node/api.ts";
import { type ApiServerSettings, AUDIT_LOG, apiServerArguments } from "./arguments.ts";
import { identitiesOf, type Paths, writeIdentities, writeKeyFiles, writePolicies } from "./files.ts";
import type { ControllerKeys } from "./keys.ts";
import { restartAfter } from "./planned-restart.ts";
import settings from "./settings.ts";

/** The API server reaches kubelets and pods by their addresses, so only what it knows by name goes through a proxy. */
const NEVER_PROXIED = ["0.0.0.0/0", "::/0", ".svc", `.${CLUSTER_DOMAIN}`];
/** The time that the holder of kubernetes.api_address gets to pass it on before a restart. */
const HAND_OVER_MS = 1500;

export interface ApiServerParts {
  readonly node: PrivilegedNode;
  readonly place: KubernetesNode;
  readonly path: Paths;
  readonly keys: ControllerKeys;
  readonly consensus: Pick<Consensus, "beforeRestart">;
  readonly client: KubernetesClient;
  readonly status: Value<{ ready: boolean }>;
  readonly oomScore: number;
  etcd(): ApiServerSettings["etcd"];
}

/** Resolves once the certificates are there. The programs notice new ones by themselves. */
async function keepCertified(
  scope: Scope,
  { node, place, path }: ApiServerParts,
  pki: Pki,
  address: string,
): Promise<void> {
  const lifetimeMs = (): number => kubernetesLifetimeMs(node.view.get()?.configuration);
  const wantedNames = (): string[] => {
    const configuration = node.view.get()?.configuration;
    return [apiAddressOf(configuration) ?? [], settings.read(configuration).api_server.names].flat();
  };
  let names = wantedNames();
  const identitiesFor = (further: string[]) => identitiesOf(node.id, address, place.serviceRange, further);
  let certificate = await writeIdentities(path, pki, identitiesFor(names), lifetimeMs());
  scope.run("renewal", async (renewal) => {
    for (renewal.healthy(); ; await nextChange(renewal.signal, [node.view], RENEWAL_CHECK_MS)) {
      const wanted = wantedNames();
      // New names leave the other certificates alone, because the API server closes its connections to the kubelets
      // when its client certificate changes, and with them the one that it is just making.
      if (!isDeepStrictEqual(names, wanted)) {
        await writeIdentities(path, pki, { "api-server": identitiesFor(wanted)["api-server"] }, lifetimeMs());
        names = wanted;
      }
      if (isRenewalDue(certificate, Date.now(), lifetimeMs()))
        certificate = await writeIdentities(path, pki, identitiesFor(names), lifetimeMs());
    }
  });
}

/** The API server writes and rotates the files, so a busy PID 1 never holds a request up. */
async function followAuditLog(scope: Scope): Promise<never> {
  await mkdir(dirname(AUDIT_LOG), { recursive: true, mode: 0o700 });
  return runProcess(scope, {
    command: "tail",
    args: ["--lines=0", "--follow=name", "--retry", AUDIT_LOG],
    onStart: () => scope.healthy(),
    parse: (message, stream) => ({ level: stream === "stdout" ? "info" : "debug", message }),
  });
}

export function runApiServer(scope: Scope, parts: ApiServerParts): void {
  const { node, place, path, keys, consensus, client, status, oomScore } = parts;
  const read = () => {
    const [configuration, address] = [node.view.get()?.configuration, node.status.get().externalAddress];
    const { names: _, ...given } = settings.read(configuration).api_server;
    const further = { gates: featureGatesOf(configuration), egress: egressOf(node), keys: keys.wanted.get().digest };
    return address ? { ...given, ...further, address } : undefined;
  };
  const isAudited = {
    sources: [node.view],
    read: () => !!settings.read(node.view.get()?.configuration).api_server.audit_policy,
  };
  restartOnChange(scope, "audit", isAudited, (own, isOn) => (isOn ? followAuditLog(own) : own.done()));

  let [isLeaving, servedAt] = [false, ""];
  const leave = async ({ signal }: Scope): Promise<void> => {
    if (!status.get().ready || servedAt !== node.status.get().externalAddress) return;
    isLeaving = true;
    status.set({ ready: false });
    await sleep(signal, HAND_OVER_MS);
    isLeaving = false;
  };
  consensus.beforeRestart(scope, () => leave(scope));
  restartAfter(
    scope,
    "api-server",
    { sources: [node.status, node.view, keys.wanted], read },
    leave,
    async (own, input) => {
      servedAt = input.address;
      const pki = keys.wanted.get();
      await Promise.all([
        writeKeyFiles(path, pki),
        keepCertified(own, parts, pki, input.address),
        writePolicies(path, input),
      ]);
      keys.written.set(pki);
      // The address that it advertises must be of the first service range's family.
      const address = familyOf(input.address) === 4 ? input.address : place.gateway;
      const serviceRange = serviceRangesOf(place).join();
      await runProgram(own, {
        command: "kube-apiserver",
        args: apiServerArguments(path, { ...input, address, serviceRange, etcd: parts.etcd() }),
        env: await egressEnvironment(input.egress, path("trusted-cas"), NEVER_PROXIED),
        oomScore,
        // The API server gets priority, because its clients lose their leases when it is slow, and their restarts make it
        // slower.
        nice: -5,
        probe: (signal) => client.check(signal, "/readyz"),
        onReadiness(ready) {
          status.set({ ready: ready && !isLeaving });
          if (ready) keys.isReady("api-server", pki.digest);
        },
      });
    },
  );
}
