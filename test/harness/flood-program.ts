// One client that makes handshakes, registrations and calls as fast as it can, at the nodes of a test's own cluster.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, createSecureContext } from "node:tls";
import { PER_CONNECTION } from "../../init/api/connections/limits.ts";
import { API_PORT } from "../../lib/network/endpoint.ts";
import { ANY_NODE_NAME } from "../../lib/pki/certificates.ts";
import { CuratorRpc, ManagementRpc } from "../../proto/generated/index.ts";
import { framed, rawCall, sessionOver } from "./floods.ts";
import { obey } from "./orders.ts";

const LONGEST_MS = 5 * 60_000;
const counts = {};

/** Repeats `attempt` in `width` loops, and counts under `name` those that the node has answered. */
function repeat(host: string, name: string, width: number, attempt: () => Promise<boolean>): void {
  counts[host][name] = 0;
  const loop = async () => {
    while (performance.now() < LONGEST_MS) {
      if (await attempt().catch(() => false)) counts[host][name]++;
      else await sleep(50);
    }
  };
  for (let started = 0; started < width; started++) void loop();
}

function caller(dial, method): () => Promise<boolean> {
  let session = sessionOver(dial);
  const request = framed(method.request.encode({}));
  return async () => {
    if (session.destroyed) session = sessionOver(dial);
    const call = rawCall(session, method).end(request).resume();
    return new Promise((resolve) => call.once("response", () => resolve(true)).once("close", () => resolve(false)));
  };
}

obey({
  /** `user` and `stranger` are the TLS options of each, in PEM. */
  flood(localAddress: string, hosts: string[], user: object, stranger: object) {
    for (const host of hosts) {
      const [asUser, asStranger] = [user, stranger].map((pem) => {
        const options = { host, port: API_PORT, localAddress, servername: ANY_NODE_NAME, ALPNProtocols: ["h2"] };
        const secureContext = createSecureContext(pem);
        return () => connect({ ...options, secureContext }).on("error", () => {});
      });
      counts[host] = {};
      repeat(host, "calls", PER_CONNECTION.user.calls, caller(asUser, ManagementRpc.getClusterInfo));
      const registrars = Array.from({ length: 8 }, () => caller(asStranger, CuratorRpc.registerNode));
      let turn = 0;
      repeat(host, "registrations", 16, () => registrars[turn++ % registrars.length]());
      repeat(host, "handshakes", 32, async () => {
        const socket = asStranger();
        await once(socket, "secureConnect", { signal: AbortSignal.timeout(20_000) }).finally(() => socket.destroy());
        return true;
      });
    }
  },
  counts: () => counts,
});
