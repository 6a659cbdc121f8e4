// A node's real API server on loopback, with the handlers that a test gives it.
import { once } from "node:events";
import { createServer } from "node:net";
import { CallCounts } from "../../init/api/call-counts.ts";
import { Routes } from "../../init/api/routes.ts";
import { serveApi } from "../../init/api/server.ts";
import { enrolledIdentity } from "../../init/api/server-identity.ts";
import { CallRecorder } from "../../init/observability/events/call-recorder.ts";
import { EventJournal } from "../../init/observability/events/journal.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { Value } from "../../init/runtime/value.ts";
import { ADMIN } from "../../lib/cluster/users.ts";
import { createAuthority, issue, nodeProfile, userProfile } from "../../lib/pki/authority.ts";
import { generateKeyPair, nodeIdFor } from "../../lib/pki/identity.ts";
import type { Owner } from "./machines.ts";

export async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** Gives the port, the server's credentials and an admin's. */
export async function loopbackApi(t: Owner, rpc, handlers) {
  const authority = await createAuthority("test", generateKeyPair());
  const certified = async (profileOf) => {
    const keys = generateKeyPair();
    const certificate = await issue(authority, keys.publicKey, profileOf(keys.publicKey));
    return { keys, certificate, caCertificate: authority.certificate };
  };
  const node = await certified(nodeProfile);
  const admin = await certified(() => userProfile("ada", ADMIN, new Date(Date.now() + 86_400_000)));
  const port = await freePort();
  await new Promise((resolve) => {
    const child = new Supervisor({ logs: new LogTree() }).root.run("api", async (own) => {
      const routes = new Routes();
      routes.serve(own, rpc, handlers);
      const [identity, roster] = [new Value(enrolledIdentity(node)), new Value({})];
      const recorder = new CallRecorder(nodeIdFor(node.keys.publicKey), new EventJournal(own));
      await serveApi(own, { port, identity, roster, routes, calls: new CallCounts(), recorder });
      own.done();
      resolve(undefined);
    });
    t.teardown(async () => void (await child.stop()));
  });
  return { port, node, admin };
}
