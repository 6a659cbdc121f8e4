import { rm } from "node:fs/promises";
import { isIP } from "node:net";
import { join } from "node:path";
import { writeAtomically } from "cairn-os/plugin/files";
import { type Profile, toPem } from "cairn-os/plugin/pki";
import { caBundle, identityFile, makeIdentity, programKubeconfig } from "../kubernetes-client/api.ts";
import type { Pki } from "../kubernetes-cluster/api.ts";
import { AGGREGATOR, API_SERVER_NAME, API_SERVER_PORT, CLUSTER_DOMAIN } from "../kubernetes-names/api.ts";
import { firstAddress } from "../kubernetes-node/api.ts";
import {
  admissionConfiguration,
  auditPolicy,
  authenticationConfiguration,
  encryptionConfiguration,
} from "./policies.ts";
import type { ControllerSettings } from "./settings.ts";

export const KUBELET_CLIENT = "cairn:api-server";
export const LOOPBACK = "127.0.0.1";

type Identities = Record<"api-server" | "kubelet-client" | "aggregator" | "controller-manager" | "scheduler", Profile>;
type FileName =
  | `${keyof Identities}.pem`
  | `${"controller-manager" | "scheduler" | "gate"}.kubeconfig`
  | `${"ca" | "issuer" | "aggregation-ca"}.crt`
  | `${"ca" | "service-accounts"}.key`
  | "service-accounts.pub"
  | `${"admission" | "audit" | "authentication" | "authorization" | "encryption" | "scheduler"}.json`
  | "trusted-cas";

/** Where one of the controller's files is. All are in memory. */
export type Paths = (name: FileName) => string;

export const pathsIn =
  (directory: string): Paths =>
  (name) =>
    join(directory, name);

export function removeFiles(directory: string): Promise<void> {
  return rm(directory, { recursive: true, force: true });
}

export function identitiesOf(
  nodeId: string,
  address: string,
  serviceRange: string,
  names: readonly string[] = [],
): Identities {
  const service = [API_SERVER_NAME, "default", "svc", CLUSTER_DOMAIN];
  const dnsNames = [
    ...service.map((_, index) => service.slice(0, index + 1).join(".")),
    nodeId,
    "localhost",
    ...names.filter((name) => !isIP(name)),
  ];
  const addresses = [address, firstAddress(serviceRange), LOOPBACK, "::1", ...names.filter((name) => isIP(name))];
  return {
    "api-server": { commonName: "kube-apiserver", dnsNames, addresses },
    "kubelet-client": { commonName: KUBELET_CLIENT },
    aggregator: { commonName: AGGREGATOR },
    "controller-manager": { commonName: "system:kube-controller-manager", addresses: [LOOPBACK] },
    scheduler: { commonName: "system:kube-scheduler", addresses: [LOOPBACK] },
  };
}

/** Writes new certificates, which the programs notice by themselves. Resolves to one, since all expire together. */
export async function writeIdentities(
  path: Paths,
  pki: Pki,
  identities: Partial<Identities>,
  lifetimeMs?: number,
): Promise<string> {
  let certificate = "";
  for (const [name, profile] of Object.entries(identities) as [keyof Identities, Profile][]) {
    const identity = await makeIdentity(name === "aggregator" ? pki.aggregation : pki.cluster, profile, lifetimeMs);
    const chain = name === "api-server" ? pki.crossCertificates.map(toPem).join("") : "";
    await writeAtomically(
      path(`${name}.pem`),
      identityFile({ ...identity, certificate: identity.certificate + chain }),
    );
    certificate = identity.certificate;
  }
  return certificate;
}

/** The files that only a rotation changes. */
export async function writeKeyFiles(path: Paths, pki: Pki): Promise<void> {
  const kubeconfig = (identity: FileName): string =>
    programKubeconfig(`https://${LOOPBACK}:${API_SERVER_PORT}`, path("ca.crt"), path(identity));
  const files: [FileName, string | Buffer][] = [
    ["ca.crt", pki.clusterCas],
    ["issuer.crt", toPem(pki.cluster.certificate)],
    ["ca.key", pki.cluster.keys.privateKey.export({ format: "pem", type: "pkcs8" })],
    ["aggregation-ca.crt", caBundle(pki.aggregation.certificate, pki.otherAggregationCas)],
    ["service-accounts.key", pki.serviceAccountKey],
    ["service-accounts.pub", pki.serviceAccountPublicKeys.join("")],
    ["encryption.json", JSON.stringify(encryptionConfiguration(pki.encryptionKeys))],
    ["controller-manager.kubeconfig", kubeconfig("controller-manager.pem")],
    ["scheduler.kubeconfig", kubeconfig("scheduler.pem")],
  ];
  await Promise.all(files.map(([name, content]) => writeAtomically(path(name), content)));
}

export async function writePolicies(path: Paths, given: Partial<ControllerSettings["api_server"]> = {}): Promise<void> {
  await writeAtomically(path("admission.json"), JSON.stringify(admissionConfiguration(given.admission)));
  await writeAtomically(path("authentication.json"), JSON.stringify(authenticationConfiguration(given.authentication)));
  if (given.audit_policy) await writeAtomically(path("audit.json"), JSON.stringify(auditPolicy(given.audit_policy)));
}
