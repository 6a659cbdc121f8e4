// Tells the leader when a worker has followed a step of a rotation: its programs run with the new certificates, and
// the kubelet, which renews every pod's projected volumes as it starts, has done so.
import { readdir, readFile, stat } from "node:fs/promises";
import { basename, join } from "node:path";
import { changes, poll, type Reports, type Scope, Value, type Watchable } from "cairn-os/plugin";
import { tokenClaims } from "../kubernetes-client/api.ts";
import { KEY_PROOFS } from "../kubernetes-names/api.ts";
import type { Certified } from "./certificates.ts";
import { KUBELET_ROOT } from "./paths.ts";

const LOOK_AGAIN_MS = 1000;
/** The kubelet no longer renews the files of a pod that is stuck in its deletion, and such a pod must not hold all up. */
const PATIENCE_MS = 5 * 60_000;
const MAX_FILE_BYTES = 16 * 1024;

/** The `renewal` with which each program has become ready. */
export type ReadyPrograms = Readonly<Record<"kubelet" | "proxy", Value<string | undefined>>>;

/** Pods and their files may go at any moment. */
const namesIn = (directory: string, recursive = false): Promise<string[]> =>
  readdir(directory, { recursive }).catch(() => []);

async function textOf(path: string): Promise<string | undefined> {
  const found = await stat(path).catch(() => undefined);
  return found?.isFile() && found.size <= MAX_FILE_BYTES ? readFile(path, "utf8").catch(() => undefined) : undefined;
}

async function isBehind(volume: string, podUid: string, { ca, tokenKeyId }: Certified): Promise<boolean> {
  const files = join(volume, "..data");
  if (basename(volume).startsWith("kube-api-access-") && ((await textOf(join(files, "ca.crt"))) ?? ca) !== ca)
    return true;
  for (const name of await namesIn(files, true)) {
    const claims = tokenClaims((await textOf(join(files, name))) ?? "");
    if (claims?.podUid === podUid && claims.keyId !== tokenKeyId) return true;
  }
  return false;
}

/** The UID of a pod that still has a former CA bundle or token, if there is one. */
async function podBehind(certified: Certified): Promise<string | undefined> {
  for (const uid of await namesIn(join(KUBELET_ROOT, "pods"))) {
    const volumes = join(KUBELET_ROOT, "pods", uid, "volumes/kubernetes.io~projected");
    for (const name of await namesIn(volumes)) if (await isBehind(join(volumes, name), uid, certified)) return uid;
  }
  return undefined;
}

export async function proveKeys(
  scope: Scope,
  reports: Reports,
  certified: Watchable<Certified | undefined>,
  { kubelet, proxy }: ReadyPrograms,
): Promise<void> {
  const proof = new Value("");
  reports.addKeyProof(scope, KEY_PROOFS.worker, proof);
  scope.healthy();
  for await (const _ of changes(scope.signal, certified, kubelet, proxy)) {
    const held = certified.get();
    if (!held || held.renewal === proof.get() || [kubelet, proxy].some((each) => each.get() !== held.renewal)) continue;
    const began = performance.now();
    await poll(scope.signal, LOOK_AGAIN_MS, async () => {
      const uid = await podBehind(held);
      if (certified.get() !== held) return true;
      if (uid && performance.now() - began < PATIENCE_MS) return false;
      if (uid) scope.log.warn("the kubelet has not renewed the token or the CAs of the pod with the UID %s", uid);
      proof.set(held.renewal);
      return true;
    });
  }
}
