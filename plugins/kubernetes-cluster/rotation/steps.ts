// The leader's part in a rotation of Kubernetes' keys. Controllers follow the stored keys, and restart in turn. Workers
// follow the `renewal` of their briefing. objects.ts changes what Kubernetes itself stores.
import { randomBytes } from "node:crypto";
import type { KeyRotation, RotationContext, RotationStep } from "cairn-os/plugin";
import { KubernetesSecrets } from "cairn-os/plugin/messages";
import { entryOf, sameBytes } from "cairn-os/plugin/rpc";
import { Consensus } from "../../consensus/api.ts";
import { generateKey, type KubernetesClient } from "../../kubernetes-client/api.ts";
import { CONTROLLER_ROLE, KEY_PROOFS, WORKER_ROLE } from "../../kubernetes-names/api.ts";
import { KubernetesCluster, type Pki } from "../api.ts";
import { runs } from "../holders.ts";
import { decodeSecrets, ENCRYPTION_KEY_BYTES, makeAuthority, pkiOf, publicPem, SECRETS_KEY } from "../pki.ts";
import { awaitRootCas, dropFromExtensions, renewTokenSecrets, rewriteSecrets } from "./objects.ts";

/** kubectl's credential plugin asks every 10 s whether its certificate's CA still issues. */
const CREDENTIALS_MS = 15_000;
/** Kubernetes' client libraries read a pod's token once a minute. */
const TOKENS_MS = 70_000;
const NONE = new Uint8Array();

/** Changes the keys in place, unless that change has been made already. */
type Edit = (secrets: KubernetesSecrets, context: RotationContext) => Promise<unknown> | unknown;
type ObjectWork = (context: RotationContext, api: KubernetesClient, pki: Pki) => Promise<void>;

/** Undefined in a cluster that has never made the keys. Throws if another writer came between. */
async function change(context: RotationContext, edit: Edit): Promise<Pki | undefined> {
  const store = context.use(Consensus).store("pki");
  const entry = await store.get(SECRETS_KEY);
  if (!entry) return undefined;
  const secrets = decodeSecrets(entry.value);
  await edit(secrets, context);
  const value = KubernetesSecrets.encode(secrets);
  await context.fence();
  if (sameBytes(value, entry.value) || (await store.transact([entry], [{ put: SECRETS_KEY, value }])).succeeded) {
    return pkiOf(secrets);
  }
  throw new Error("Kubernetes' keys were changed meanwhile");
}

/** Does nothing if no API server has ever stored an object. */
async function onObjects(context: RotationContext, work: readonly ObjectWork[]): Promise<void> {
  if (work.length === 0 || !(await context.use(Consensus).store("kubernetes").get("namespaces/default"))) return;
  const cluster = context.use(KubernetesCluster);
  const leadership = await cluster.leadership();
  if (!leadership.hasApiServer()) throw new Error(`no node that is up has the role ${CONTROLLER_ROLE}`);
  for (const each of work) await each(context, leadership.api, (await cluster.pki()).get());
}

function onControllers(name: string, edit: Edit, ...before: ObjectWork[]): RotationStep {
  return {
    name,
    involves: (node) => runs(node, CONTROLLER_ROLE),
    async apply(context) {
      await onObjects(context, before);
      const pki = await change(context, edit);
      return ({ report }) => !pki || entryOf(report?.keys ?? {}, KEY_PROOFS.controller) === pki.digest;
    },
  };
}

function onWorkers(name: string, ...before: ObjectWork[]): RotationStep {
  return {
    name,
    involves: (node) => runs(node, WORKER_ROLE),
    async apply(context) {
      await onObjects(context, before);
      const pki = await change(context, (secrets) => Object.assign(secrets, { renewal: pkiOf(secrets).digest }));
      return ({ report }) => !pki || entryOf(report?.keys ?? {}, KEY_PROOFS.worker) === pki.renewal;
    },
  };
}

const acceptCas: Edit = async (secrets, { caExpires: expires }) => {
  secrets.nextCluster ??= await makeAuthority("cluster", { former: secrets.cluster, expires });
  secrets.nextAggregation ??= await makeAuthority("aggregation", { expires });
};

const issueFromCas: Edit = (secrets) =>
  secrets.nextCluster &&
  Object.assign(secrets, {
    formerClusterCertificate: secrets.cluster?.certificate,
    formerAggregationCertificate: secrets.aggregation?.certificate,
    cluster: secrets.nextCluster,
    aggregation: secrets.nextAggregation,
    nextCluster: null,
    nextAggregation: null,
  });

const dropCas: Edit = (secrets) =>
  Object.assign(secrets, { formerClusterCertificate: NONE, formerAggregationCertificate: NONE });

export const caRotation: KeyRotation = {
  steps: [
    onControllers("accepting the new CAs on the controllers", acceptCas),
    onWorkers("accepting the new CA on the workers and in pods", awaitRootCas),
    { ...onControllers("renewing the controllers' certificates", issueFromCas), settleMs: CREDENTIALS_MS },
    onWorkers("renewing the workers' certificates"),
    onControllers("dropping the old CAs on the controllers", dropCas),
    onWorkers("dropping the old CA on the workers and in pods", dropFromExtensions, awaitRootCas),
  ],
  async certificate({ use }) {
    const entry = await use(Consensus).store("pki").get(SECRETS_KEY);
    return entry && decodeSecrets(entry.value).cluster?.certificate;
  },
};

const signWithNextKey: Edit = (secrets) =>
  secrets.nextServiceAccountKey &&
  Object.assign(secrets, {
    formerServiceAccountPublicKey: publicPem(secrets.serviceAccountKey),
    serviceAccountKey: secrets.nextServiceAccountKey,
    nextServiceAccountKey: "",
  });

export const serviceAccountRotation: KeyRotation = {
  steps: [
    onControllers("accepting the new key", (secrets) => (secrets.nextServiceAccountKey ||= generateKey())),
    onControllers("signing with the new key", signWithNextKey),
    { ...onWorkers("renewing the tokens in pods and Secrets", renewTokenSecrets), settleMs: TOKENS_MS },
    onControllers("dropping the old key", (secrets) => Object.assign(secrets, { formerServiceAccountPublicKey: "" })),
  ],
};

const acceptEncryptionKey: Edit = (secrets) => {
  if (secrets.nextEncryptionKey.length === 0) secrets.nextEncryptionKey = randomBytes(ENCRYPTION_KEY_BYTES);
};

const encryptWithNextKey: Edit = (secrets) =>
  secrets.nextEncryptionKey.length > 0 &&
  Object.assign(secrets, {
    formerEncryptionKey: secrets.encryptionKey,
    encryptionKey: secrets.nextEncryptionKey,
    nextEncryptionKey: NONE,
  });

export const secretsRotation: KeyRotation = {
  steps: [
    onControllers("accepting the new key", acceptEncryptionKey),
    onControllers("encrypting with the new key", encryptWithNextKey),
    onControllers("rewriting every Secret", () => {}, rewriteSecrets),
    onControllers("dropping the old key", (secrets) => Object.assign(secrets, { formerEncryptionKey: NONE })),
  ],
};
