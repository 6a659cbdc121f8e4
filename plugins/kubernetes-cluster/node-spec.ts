// The parts of a Node's spec that Cairn keeps: the taints of the settings, and the prefixes that a CNI reads.
import { isDeepStrictEqual } from "node:util";
import type { Metadata } from "../kubernetes-client/api.ts";
import { type Taint, taintId } from "../kubernetes-node/api.ts";

/** Lists the taints that are Cairn's, because server-side apply treats a Node's taints as one value. */
export const TAINTS_ANNOTATION = "cairn.dev/taints";

export interface NodeWithSpec {
  readonly metadata: Metadata;
  readonly spec: { readonly taints?: readonly Taint[]; readonly podCIDR?: string };
}

/** The merge patch that gives a Node these taints and, unless it has some, these prefixes. Undefined if it has both. */
export function specPatch(
  { metadata, spec }: NodeWithSpec,
  wanted: readonly Taint[],
  prefixes: readonly string[],
): object | undefined {
  const [had, ids] = [metadata.annotations?.[TAINTS_ANNOTATION] ?? "", wanted.map(taintId)];
  const present = spec.taints ?? [];
  const ours = new Set([...had.split(","), ...ids]);
  const same = (taint: Taint): Taint =>
    present.find((each) => taintId(each) === taintId(taint) && each.value === taint.value) ?? taint;
  const taints = [...present.filter((taint) => !ours.has(taintId(taint))), ...wanted.map(same)];
  const hasTaints = had === ids.join() && isDeepStrictEqual(new Set(taints), new Set(present));
  const lacksPrefixes = prefixes.length > 0 && !spec.podCIDR;
  if (hasTaints && !lacksPrefixes) return undefined;
  return {
    metadata: { resourceVersion: metadata.resourceVersion, annotations: { [TAINTS_ANNOTATION]: ids.join() || null } },
    spec: { taints, ...(lacksPrefixes && { podCIDR: prefixes[0], podCIDRs: prefixes }) },
  };
}
