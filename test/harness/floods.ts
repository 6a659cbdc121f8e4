// Clients that take more than their share of a test's own node.
import { once } from "node:events";
import { connect as connectHttp2 } from "node:http2";
import type { Socket } from "node:net";
import { connect as connectTls, createSecureContext } from "node:tls";
import { parseEndpoint } from "../../lib/network/endpoint.ts";
import { ANY_NODE_NAME, type Credentials, toPem } from "../../lib/pki/certificates.ts";
import { privateKeyPem } from "../../lib/pki/identity.ts";
import { Code } from "../../lib/rpc/status.ts";

const AT_ONCE = 16;

export function tlsOptionsOf({ caCertificate, keys, certificate }: Partial<Credentials>) {
  return { ca: toPem(caCertificate), ...(keys && { key: privateKeyPem(keys), cert: toPem(certificate) }) };
}

/** Gives a function that dials the endpoint. Without keys, it presents no certificate. */
export function dialler(endpoint: string, credentials: Partial<Credentials>, protocol = "h2") {
  const secureContext = createSecureContext(tlsOptionsOf(credentials));
  const options = { ...parseEndpoint(endpoint), secureContext, servername: ANY_NODE_NAME, ALPNProtocols: [protocol] };
  return () => connectTls(options).on("error", () => {});
}

/** Makes connections one after another, each until the node has greeted or closed it. They make no call. */
export async function holdConnections(dial: () => Socket, count: number) {
  const sessions = [];
  const work = async () => {
    while (sessions.length < count) {
      const session = sessionOver(dial);
      sessions.push(session);
      await new Promise((resolve) => session.once("remoteSettings", resolve).once("close", resolve));
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  return {
    open: () => sessions.filter(({ destroyed }) => !destroyed).length,
    close() {
      for (const session of sessions) session.destroy();
    },
  };
}

export function sessionOver(dial: () => Socket) {
  return connectHttp2(`https://${ANY_NODE_NAME}`, { createConnection: dial }).on("error", () => {});
}

/** A gRPC call that sends nothing and reads nothing of its own accord. */
export function rawCall(session, { path }, headers = {}) {
  const request = { ":method": "POST", ":path": path, "content-type": "application/grpc", te: "trailers", ...headers };
  return session.request(request).on("error", () => {});
}

/** A message as it goes on the wire. */
export function framed(message: Uint8Array, { compressed = false } = {}): Buffer {
  const prefix = Buffer.of(Number(compressed), 0, 0, 0, 0);
  prefix.writeUInt32BE(message.length, 1);
  return Buffer.concat([prefix, message]);
}

/** "CODE: message" if the node refuses a raw call, or undefined once it begins to answer. */
export async function rawRefusal(call): Promise<string | undefined> {
  const [headers] = await once(call, "response");
  return headers["grpc-status"] && `${Code[headers["grpc-status"]]}: ${decodeURI(headers["grpc-message"])}`;
}
