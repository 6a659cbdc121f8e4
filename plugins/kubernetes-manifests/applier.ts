// Applies and prunes single objects. One applier serves one round, and remembers what the API serves for that long.
import { ignoring, type KubernetesClient, type Metadata } from "../kubernetes-client/api.ts";
import type { Reference, WantedObject } from "./objects.ts";

const MANAGER = "cairn-manifests";
const PRUNE_ANNOTATION = "cairn.dev/prune";
/** Deleting one of these deletes data: what is in it, what is of its kind, or a volume. */
const HOLD_DATA = ["Namespace", "CustomResourceDefinition", "PersistentVolumeClaim", "PersistentVolume"];

interface Resource {
  readonly name: string;
  readonly kind: string;
  readonly namespaced: boolean;
}

interface Present {
  readonly metadata: Metadata;
  readonly spec?: { readonly persistentVolumeClaimRetentionPolicy?: { readonly whenDeleted?: string } };
}

export class Applier {
  readonly #signal: AbortSignal;
  readonly #api: KubernetesClient;
  readonly #resources = new Map<string, readonly Resource[]>();

  constructor(signal: AbortSignal, api: KubernetesClient) {
    [this.#signal, this.#api] = [signal, api];
  }

  /** Resolves to the object's UID. */
  async apply(object: WantedObject): Promise<string | undefined> {
    const path = await this.#pathOf(object);
    if (!path) throw new Error(`the API serves no ${object.kind} in ${object.apiVersion}`);
    return ((await this.#api.apply(this.#signal, path, object.body, MANAGER)) as Present).metadata.uid;
  }

  /** Says what became of an object that no manifest has any more. `wanted` are the UIDs of those that one has. */
  async prune(reference: Reference, wanted: ReadonlySet<string | undefined>): Promise<"deleted" | "kept" | "gone"> {
    const path = await this.#pathOf(reference);
    const present = path && (await this.#api.get<Present>(this.#signal, path).catch(ignoring(404)));
    if (!present) return "gone";
    const { uid, annotations, managedFields = [] } = present.metadata;
    // Somebody else may have made one of that name since.
    if (wanted.has(uid) || (managedFields.length > 0 && !managedFields.some(({ manager }) => manager === MANAGER)))
      return "gone";
    const takesClaims = present.spec?.persistentVolumeClaimRetentionPolicy?.whenDeleted === "Delete";
    if (HOLD_DATA.includes(reference.kind) || takesClaims || annotations?.[PRUNE_ANNOTATION] === "false") return "kept";
    await this.#api.delete(this.#signal, path, { preconditions: { uid }, propagationPolicy: "Background" });
    return "deleted";
  }

  /** Undefined if the API has no such kind. */
  async #pathOf({ apiVersion, kind, namespace = "default", name }: Reference): Promise<string | undefined> {
    const base = `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}`;
    const find = () => this.#resources.get(base)?.find((each) => each.kind === kind && !each.name.includes("/"));
    if (!find()) {
      const listed = await this.#api.get<{ resources: Resource[] }>(this.#signal, base).catch(ignoring(404));
      this.#resources.set(base, listed?.resources ?? []);
    }
    const resource = find();
    return (
      resource &&
      `${base}${resource.namespaced ? `/namespaces/${namespace}` : ""}/${resource.name}/${encodeURIComponent(name)}`
    );
  }
}
