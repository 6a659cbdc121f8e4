// The objects that Cairn itself keeps in Kubernetes.
import { ignoring, type KubernetesClient } from "./client.ts";

const RBAC = "rbac.authorization.k8s.io";
export const MANAGED_BY = "app.kubernetes.io/managed-by";
export const READ_VERBS = ["get", "list", "watch"];

export interface ManagedObject {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: {
    readonly name: string;
    readonly namespace?: string;
    readonly labels?: Readonly<Record<string, string>>;
  };
  readonly [field: string]: unknown;
}

export const rule = (apiGroup: string, resources: string[], verbs: string[]): object => ({
  apiGroups: [apiGroup],
  resources,
  verbs,
});

export const subject = (kind: "User" | "Group", name: string): object => ({ apiGroup: RBAC, kind, name });

/** A ClusterRole or, with a namespace, a Role. */
export function role(name: string, rules: readonly object[], namespace?: string): ManagedObject {
  return { apiVersion: `${RBAC}/v1`, kind: namespace ? "Role" : "ClusterRole", metadata: { name, namespace }, rules };
}

/** A binding to a ClusterRole or, with a namespace, to a Role there. */
export function binding(name: string, to: string, subjects: readonly object[], namespace?: string): ManagedObject {
  const roleRef = { apiGroup: RBAC, kind: namespace ? "Role" : "ClusterRole", name: to };
  return { apiVersion: `${RBAC}/v1`, kind: `${roleRef.kind}Binding`, metadata: { name, namespace }, roleRef, subjects };
}

/** The plural of each kind that Cairn keeps ends in one "s". */
function collectionOf({ apiVersion, kind, metadata: { namespace } }: ManagedObject): string {
  const group = apiVersion.includes("/") ? `/apis/${apiVersion}` : `/api/${apiVersion}`;
  return `${group}${namespace ? `/namespaces/${namespace}` : ""}/${kind.toLowerCase().replace(/s?$/, "s")}`;
}

export const pathOf = (object: ManagedObject): string => `${collectionOf(object)}/${object.metadata.name}`;

/** Applying an object that is already right writes nothing. */
export async function restore(signal: AbortSignal, api: KubernetesClient, object: ManagedObject): Promise<void> {
  const { metadata } = object;
  const labelled = { ...object, metadata: { ...metadata, labels: { ...metadata.labels, [MANAGED_BY]: "cairn" } } };
  if (await api.apply(signal, pathOf(object), labelled).catch(ignoring(422))) return;
  // Someone has replaced it with one that differs in a field which cannot be changed, such as a binding's role.
  await api.delete(signal, pathOf(object));
  await api.apply(signal, pathOf(object), labelled);
}

/** Undoes each change to the objects at once, for the length of one watch. Abort the signal afterwards. */
export function restoreOnChange(
  signal: AbortSignal,
  api: KubernetesClient,
  objects: readonly ManagedObject[],
): Promise<void> {
  const follow = async (collection: string): Promise<void> => {
    for await (const { metadata } of api.follow(signal, `${collection}?labelSelector=${MANAGED_BY}%3Dcairn`)) {
      const object = objects.find((each) => pathOf(each) === `${collection}/${metadata.name}`);
      if (object) await restore(signal, api, object);
    }
  };
  return Promise.race([...new Set(objects.map(collectionOf))].map(follow));
}
