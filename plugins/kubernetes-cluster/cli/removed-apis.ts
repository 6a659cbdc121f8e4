import { KubernetesRpc } from "cairn-os/plugin/messages";
import { type Caller, Code, failedWith } from "cairn-os/plugin/rpc";
import { messageOf, printable } from "cairn-os/plugin/text";
import type { Components } from "cairn-os/plugin/updates";

const minorOf = (version = ""): number => Number(version.split(".")[1]);

/** The APIs that are in use, and that a bundle's Kubernetes no longer serves. */
export async function removedApiWarnings(cluster: Caller, { kubernetes }: Components): Promise<string[]> {
  if (!kubernetes) return [];
  try {
    const { apis } = await cluster.unary(KubernetesRpc.listDeprecatedApis, {});
    return apis
      .filter(({ removedIn }) => minorOf(removedIn) <= minorOf(kubernetes))
      .map(({ name, removedIn }) =>
        printable(`a client still uses ${name}, which Kubernetes ${removedIn} has removed`),
      );
  } catch (error) {
    // The first release cannot say, and has the newest Kubernetes that Cairn builds.
    return failedWith(error, Code.UNIMPLEMENTED)
      ? []
      : [`it is not known whether removed APIs are in use: ${messageOf(error)}`];
  }
}
