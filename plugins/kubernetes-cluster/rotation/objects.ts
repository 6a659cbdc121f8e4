// What a rotation changes, or waits for, among Kubernetes' own objects.
import { poll, type RotationContext } from "cairn-os/plugin";
import { messageOf } from "cairn-os/plugin/text";
import { caBundle, ignoring, type KubernetesClient, type Metadata, tokenClaims } from "../../kubernetes-client/api.ts";
import type { Pki } from "../api.ts";
import { tokenKeyId } from "../pki.ts";

const LOOK_AGAIN_MS = 1000;
const ROOT_CAS = "/api/v1/configmaps?fieldSelector=metadata.name%3Dkube-root-ca.crt";
const TOKEN_SECRETS = "/api/v1/secrets?fieldSelector=type%3Dkubernetes.io%2Fservice-account-token";
const EXTENSIONS = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

interface WithData {
  readonly metadata: Metadata;
  readonly data?: Readonly<Record<string, string>>;
}

const secretPath = ({ namespace, name }: Metadata): string => `/api/v1/namespaces/${namespace}/secrets/${name}`;

/** Waits until `isBehind` holds for no object of a collection. */
async function untilNone(
  { signal, waitFor }: RotationContext,
  api: KubernetesClient,
  collection: string,
  isBehind: (object: WithData) => Promise<boolean> | boolean,
): Promise<void> {
  await poll(signal, LOOK_AGAIN_MS, async () => {
    let last: Metadata | undefined;
    for await (const { items } of api.pages<WithData>(signal, collection)) {
      for (const object of items ?? []) if (await isBehind(object)) last = object.metadata;
    }
    if (last) waitFor(`the controller manager to renew ${last.namespace}/${last.name}`);
    return !last;
  });
}

/** Pods get their CAs from these ConfigMaps. The controller manager leaves those of a namespace that is being deleted. */
export function awaitRootCas(context: RotationContext, api: KubernetesClient, pki: Pki): Promise<void> {
  const wanted = pki.clusterCas;
  return untilNone(context, api, ROOT_CAS, async ({ metadata, data }) => {
    if (data?.["ca.crt"] === wanted) return false;
    const namespace = await api.get<WithData>(context.signal, `/api/v1/namespaces/${metadata.namespace}`);
    return !namespace.metadata.deletionTimestamp;
  });
}

/** API servers only ever add CAs to this ConfigMap, from which aggregated APIs learn whom to accept. */
export async function dropFromExtensions({ signal }: RotationContext, api: KubernetesClient, pki: Pki): Promise<void> {
  const data = {
    "client-ca-file": caBundle(pki.cluster.certificate, []),
    "requestheader-client-ca-file": caBundle(pki.aggregation.certificate, []),
  };
  await api.merge(signal, EXTENSIONS, { data }).catch(ignoring(404));
}

/** The controller manager fills in a token that is missing. */
export function renewTokenSecrets(context: RotationContext, api: KubernetesClient, pki: Pki): Promise<void> {
  const wanted = tokenKeyId(pki.serviceAccountKey);
  const emptied = new Set<string>();
  return untilNone(context, api, TOKEN_SECRETS, async ({ metadata, data }) => {
    const path = secretPath(metadata);
    if (!data?.token) return emptied.has(path);
    const claims = tokenClaims(Buffer.from(data.token, "base64").toString());
    if (!claims || claims.keyId === wanted) return false;
    const patch = { metadata: { resourceVersion: metadata.resourceVersion }, data: { token: null } };
    await api.merge(context.signal, path, patch).catch(ignoring(404, 409));
    emptied.add(path);
    return true;
  });
}

/** An API server writes an object that it has read with a former key, even if a patch changes nothing in it. */
export async function rewriteSecrets({ signal, waitFor }: RotationContext, api: KubernetesClient): Promise<void> {
  let count = 0;
  for await (const metadata of api.metadataOf(signal, "/api/v1/secrets")) {
    waitFor(`the Secrets, of which ${count++} are rewritten`);
    await api
      .merge(signal, secretPath(metadata), {})
      .catch(ignoring(404))
      .catch((error: unknown) => {
        throw new Error(`the Secret ${metadata.namespace}/${metadata.name} is not rewritten: ${messageOf(error)}`);
      });
  }
}
