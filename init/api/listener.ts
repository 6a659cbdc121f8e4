import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import type { Socket } from "node:net";
import { createServer, type SecureContextOptions, type TLSSocket } from "node:tls";
import { type Principal, principalOf, toPem } from "../../lib/certificates.ts";
import { type KeyPair, privateKeyPem } from "../../lib/identity.ts";
import { sameBytes } from "../../lib/protobuf.ts";
import { ADMIN, OWNER } from "../../lib/users.ts";
import type { Scope } from "../runtime/scope.ts";
import type { Watchable } from "../runtime/value.ts";

const HANDSHAKE_DEADLINE_MS = 30_000;
const MAX_CONNECTIONS = 20_000;

/** What the API presents and whom it believes. It changes when the node enrols. */
export interface ServerIdentity {
  readonly keys: KeyPair;
  /** The node's certificate, then its CA's if it has one. */
  readonly chain: readonly Uint8Array[];
  readonly trustedCa: Uint8Array | undefined;
  /** Set only while there is no CA yet, or the disk is locked: whoever proves this key is an admin. */
  readonly trustedOwnerKey: Uint8Array | undefined;
}

/** Who is at the other end of the connection that gRPC calls `peer`, as of now. */
export type Identify = (peer: string) => Principal;

const NOBODY: Principal = { kind: "stranger", publicKey: undefined };

/** The far end of a connection, as gRPC names it. */
export const peerOf = ({ remoteAddress, remotePort }: Socket): string => `${remoteAddress}:${remotePort}`;

function secureContext({ keys, chain }: ServerIdentity): SecureContextOptions {
  return { key: privateKeyPem(keys), cert: chain.map(toPem).join(""), minVersion: "TLSv1.3" };
}

/** Checks the signature once for each server identity, and the dates at every call. */
function identifier(certificate: X509Certificate, identity: Watchable<ServerIdentity>): () => Principal {
  const [from, to] = [Date.parse(certificate.validFrom), Date.parse(certificate.validTo)];
  let checked: { against: ServerIdentity; principal: Principal } | undefined;
  return () => {
    const against = identity.get();
    if (checked?.against !== against) {
      const ca = against.trustedCa && new X509Certificate(against.trustedCa);
      const holder = principalOf(certificate, ca);
      checked = { against, principal: holder.kind === "node" ? { ...holder, expiresMs: to } : holder };
    }
    const { publicKey } = checked.principal;
    if (publicKey && against.trustedOwnerKey && sameBytes(publicKey, against.trustedOwnerKey)) {
      return { kind: "user", name: OWNER, role: ADMIN, publicKey };
    }
    return Date.now() >= from && Date.now() <= to ? checked.principal : { kind: "stranger", publicKey };
  };
}

/**
 * Accepts TLS connections until the scope stops. gRPC's own TLS cannot take CA-signed and self-signed clients on one
 * port, so the handshake here proves only that the client holds its key, and each call asks who that is.
 */
export async function listen(
  scope: Scope,
  port: number,
  identity: Watchable<ServerIdentity>,
  accept: (socket: TLSSocket) => void,
  protocol: "h2" | "http/1.1" = "h2",
): Promise<Identify> {
  const peers = new Map<string, () => Principal>();
  const sockets = new Set<Socket>();
  const server = createServer({
    ...secureContext(identity.get()),
    ALPNProtocols: [protocol],
    requestCert: true,
    rejectUnauthorized: false,
    handshakeTimeout: HANDSHAKE_DEADLINE_MS,
    noDelay: true,
  });
  server.maxConnections = MAX_CONNECTIONS;
  identity.subscribe(scope.signal, (next) => server.setSecureContext(secureContext(next)));
  server.on("connection", (socket: Socket) => {
    sockets.add(socket);
    socket.once("close", () => sockets.delete(socket));
  });
  server.on("tlsClientError", (_error, socket) => socket.destroy());
  server.on("secureConnection", (socket) => {
    const peer = peerOf(socket);
    // One address and port can reach two of this node's addresses at once, and must not share an identity then.
    if (socket.remotePort === undefined || peers.has(peer)) return void socket.destroy();
    const certificate = socket.getPeerX509Certificate();
    peers.set(peer, certificate ? identifier(certificate, identity) : () => NOBODY);
    socket.once("close", () => peers.delete(peer));
    accept(socket);
  });
  scope.defer(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  await once(server.listen(port), "listening");
  return (peer) => peers.get(peer)?.() ?? NOBODY;
}
