// What a test needs in order to try a key after its rotation.
import { setTimeout as sleep } from "node:timers/promises";
import { parseEndpoint } from "../../lib/network/endpoint.ts";
import type { Credentials } from "../../lib/pki/certificates.ts";
import { Channel } from "../../lib/rpc/channel.ts";
import { peekCertificates } from "../../lib/rpc/first-contact.ts";
import { NodeServiceRpc, RotationsRpc } from "../../proto/generated/index.ts";
import type { LocalNode, RunningCluster } from "./cluster.ts";
import { refusal } from "./light-nodes.ts";
import { waitFor } from "./machines.ts";

/** How a node answers these credentials, from a caller that accepts whichever CA the node has. */
export async function answerTo(node: LocalNode, credentials: Credentials): Promise<string> {
  const endpoint = parseEndpoint(node.endpoint);
  const { root } = await peekCertificates(endpoint, 30_000);
  const channel = new Channel(endpoint, { ...credentials, caCertificate: root.raw });
  return refusal(channel.unary(NodeServiceRpc.getStatus, {}, { timeoutMs: 30_000 })).finally(() => channel.close());
}

export const rotationOf = ({ client }: RunningCluster) => client.unary(RotationsRpc.getRotation, {});

export function untilRotated(cluster: RunningCluster, ms?: number) {
  const check = async () => {
    const { running, key, step, waitingFor } = await rotationOf(cluster);
    if (running) throw new Error(`${key}: ${step}, waiting for ${waitingFor}`);
    return true;
  };
  return waitFor("the rotation to end", check, { cluster: cluster.local, ms });
}

/** Repeats a call until `stop`, which gives the number of calls and what went wrong in any. */
export function keepCalling(call: () => Promise<unknown>, pauseMs: number, most = 20_000) {
  const result = { calls: 0, faults: [] };
  let isStopping = false;
  const running = (async () => {
    for (; !isStopping && result.calls < most; result.calls++) {
      await call().catch((error) => result.faults.push(`${new Date().toISOString()} ${error.message}`));
      await sleep(pauseMs);
    }
  })();
  return {
    async stop() {
      isStopping = true;
      await running;
      return result;
    },
  };
}
