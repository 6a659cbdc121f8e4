// The node's pods, from what the CNI plugins answered for each. The API learns a pod's address only after its first
// container has started, which would leave that container without a network for a second or more.
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { readIfPresent } from "cairn-os/plugin/files";
import { CNI_NETWORK } from "../kubernetes-worker/api.ts";
import { byFamily } from "./objects.ts";

export interface PodLink {
  /** The node's end of the pod's link. */
  readonly name: string;
  readonly address: string;
  readonly addressV6?: string;
  readonly podUid: string;
}

interface CachedResult {
  readonly cniArgs: readonly (readonly [string, string])[];
  readonly result: {
    readonly interfaces: readonly { readonly name: string; readonly sandbox?: string }[];
    readonly ips: readonly { readonly address: string }[];
  };
}

/** Undefined for a file that is still being written. The end of that write is another change of the directory. */
function linkIn(content: Buffer | undefined): PodLink | undefined {
  try {
    const { cniArgs, result }: CachedResult = JSON.parse(`${content}`);
    const name = result.interfaces.find(({ sandbox }) => !sandbox)?.name;
    const { address, ...others } = byFamily(result.ips.map((ip) => ip.address.replace(/\/.*/, "")));
    const podUid = new Map(cniArgs).get("K8S_POD_UID");
    return name && address && podUid ? { name, address, ...others, podUid } : undefined;
  } catch {
    return undefined;
  }
}

export async function readPodLinks(directory: string): Promise<PodLink[]> {
  const names = (await readdir(directory)).filter((name) => name.startsWith(`${CNI_NETWORK}-`)).sort();
  const contents = await Promise.all(names.map((name) => readIfPresent(join(directory, name))));
  return contents.flatMap((content) => linkIn(content) ?? []);
}
