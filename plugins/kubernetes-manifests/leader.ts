// Applies all manifests in rounds: at each change, and then regularly, which undoes what others have changed.
import { type LeaderContext, nextChange, type Scope } from "cairn-os/plugin";
import { faultText } from "cairn-os/plugin/settings";
import { messageOf } from "cairn-os/plugin/text";
import { StatusError } from "../kubernetes-client/api.ts";
import { isOnTrial, type Leadership } from "../kubernetes-cluster/api.ts";
import { Applier } from "./applier.ts";
import { describe, keyOf, type Reference, readManifests, type WantedObject } from "./objects.ts";
import type { ManifestSettings } from "./settings.ts";

/** The store's key for all that may have been applied and not yet pruned. It is written before an object is. */
const APPLIED = "applied";
const FORMAT_VERSION = 1;
const ROUND_MS = 30_000;
const retryMs = (failures: number): number => Math.min(ROUND_MS, 500 * 2 ** failures);

type Context = LeaderContext<ManifestSettings>;

async function readApplied({ store }: Context): Promise<Reference[]> {
  const stored = await store.get(APPLIED);
  if (!stored) return [];
  const { formatVersion, objects } = JSON.parse(stored.toString());
  if (formatVersion > FORMAT_VERSION)
    throw new Error(`a newer version has stored its objects, in format ${formatVersion}`);
  return objects;
}

function writeApplied({ store }: Context, references: readonly Reference[]): Promise<void> {
  const objects = references.map(({ apiVersion, kind, namespace, name }) => ({ apiVersion, kind, namespace, name }));
  const text = JSON.stringify({ formatVersion: FORMAT_VERSION, objects });
  return store.change((present) =>
    present.get(APPLIED)?.toString() === text ? undefined : { put: { [APPLIED]: text } },
  );
}

/** Resolves to its faults. An object that fails holds no other up, but nothing is pruned until all are applied. */
async function round({ signal, log }: Scope, context: Context, { api }: Leadership, objects: readonly WantedObject[]) {
  const keys = new Set(objects.map(keyOf));
  const left = (await readApplied(context)).filter((reference) => !keys.has(keyOf(reference)));
  if (objects.length + left.length === 0) return [];
  await api.check(signal, "/readyz");
  await writeApplied(context, [...left, ...objects]);
  const [applier, uids, faults] = [new Applier(signal, api), new Set<string | undefined>(), [] as string[]];
  for (const object of objects) {
    try {
      uids.add(await applier.apply(object));
    } catch (error) {
      signal.throwIfAborted();
      faults.push(`the manifest ${object.manifest} fails at ${describe(object)}: ${messageOf(error)}`);
    }
  }
  if (faults.length > 0 || left.length === 0) return faults;
  await context.fence();
  const stuck: Reference[] = [];
  for (const reference of left.toReversed()) {
    try {
      const outcome = await applier.prune(reference, uids);
      if (outcome === "deleted") log.info("deleted %s, which no manifest has any more", describe(reference));
      if (outcome === "kept") log.info("keeping %s, which no manifest has any more, for its data", describe(reference));
    } catch (error) {
      if (!(error instanceof StatusError)) throw error;
      stuck.unshift(reference);
      faults.push(`${describe(reference)} was in a manifest, and cannot be deleted: ${error.message}`);
    }
  }
  await writeApplied(context, [...stuck, ...objects]);
  return faults;
}

export async function keepManifests(scope: Scope, context: Context, leadership: Leadership): Promise<never> {
  const { settings } = context;
  let [warnings, exposed] = [[] as string[], [] as string[]];
  context.addWarnings(scope, () => [...warnings, ...exposed]);
  const report = (faults: readonly string[]): void => {
    const [first, { length }] = [faults[0], faults];
    // A problem of the leader's would fail the trial of an update that has nothing to do with it.
    warnings = isOnTrial(context) ? faults.slice(0, 1) : [];
    if (!first || warnings.length > 0 || !leadership.hasApiServer()) scope.healthy();
    else scope.problem(length > 1 ? `${first} (and ${length - 1} more)` : first, "check kubernetes.manifests");
  };
  settings.subscribe(scope.signal, () => isOnTrial(context) || scope.problem("the manifests are being applied"));
  for (;;) {
    const seen = settings.get();
    const { objects, faults } = await readManifests(seen.manifests);
    const unread = Object.entries(faults).map(([path, cause]) =>
      faultText({ path: `kubernetes.manifests${path}`, cause }),
    );
    exposed = seen.manifests
      .filter(
        ({ name, content }) => content && objects.some(({ manifest, kind }) => manifest === name && kind === "Secret"),
      )
      .map(
        ({ name }) => `the manifest ${name} holds a Secret, which every user can read there; give it as secret_content`,
      );
    for (let failures = 0; settings.get() === seen; ) {
      const found = unread[0]
        ? unread
        : await round(scope, context, leadership, objects).catch((error) => [
            `cannot apply the manifests: ${messageOf(error)}`,
          ]);
      if (settings.get() !== seen) break;
      report(found);
      failures = found.length > 0 ? failures + 1 : 0;
      await nextChange(scope.signal, [settings], failures > 0 ? retryMs(failures) : objects[0] && ROUND_MS);
    }
  }
}
