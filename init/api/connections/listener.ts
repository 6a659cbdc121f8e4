// Accepts the TLS connections of a port and identifies who holds each. `limiter.ts` decides which are kept, by the
// numbers in `limits.ts`, and `transport.ts` runs gRPC over them.

import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { createServer as createTcpServer, type Socket } from "node:net";
import { createServer, type SecureContextOptions, type TLSSocket } from "node:tls";
import { ADMIN, OWNER } from "../../../lib/cluster/users.ts";
import { sameBytes } from "../../../lib/formats/protobuf.ts";
import { type Principal, principalAmong, toPem } from "../../../lib/pki/certificates.ts";
import { type KeyPair, privateKeyPem } from "../../../lib/pki/identity.ts";
import { peerCertificateOf } from "../../../lib/rpc/peer-certificate.ts";
import type { Scope } from "../../runtime/scope.ts";
import type { Watchable } from "../../runtime/value.ts";
import { ConnectionLimiter } from "./limiter.ts";
import { type Kind, MAX_CONNECTIONS, MAX_HANDSHAKES } from "./limits.ts";

const HANDSHAKE_DEADLINE_MS = 30_000;

/** The certificate that the API presents, and whom it trusts. It changes when the node enrols. */
export interface ServerIdentity {
  readonly keys: KeyPair;
  /** The node's certificate, then its CA's if it has one. */
  readonly chain: readonly Uint8Array[];
  readonly trustedCa: Uint8Array | undefined;
  /** The CA that is also accepted while a rotation is under way. */
  readonly otherCas?: readonly Uint8Array[] | undefined;
  /** Set only while there is no CA yet, or the disk is locked: whoever proves this key is an admin. */
  readonly trustedOwnerKey: Uint8Array | undefined;
  /** Set only in maintenance mode: a key that has proved the pairing code is an admin's. */
  isPaired?(publicKey: Uint8Array): boolean;
}

export interface Connection {
  /** Who is at its other end, as of now. */
  readonly principal: Principal;
  readonly connectedAt: number;
  readonly address: string;
  close(): void;
}

/** Finds the connection that gRPC calls `peer`. */
export type Identify = (peer: string) => Connection;

const NOBODY: Principal = { kind: "stranger", publicKey: undefined };
const CLOSED: Connection = { principal: NOBODY, connectedAt: 0, address: "", close() {} };

/** The far end of a connection, as gRPC names it. */
export const peerOf = ({ remoteAddress, remotePort }: Socket): string => `${remoteAddress}:${remotePort}`;

function secureContext({ keys, chain }: ServerIdentity): SecureContextOptions {
  return { key: privateKeyPem(keys), cert: chain.map(toPem).join(""), minVersion: "TLSv1.3" };
}

function isOwners(publicKey: Uint8Array, { trustedOwnerKey, isPaired }: ServerIdentity): boolean {
  return trustedOwnerKey ? sameBytes(publicKey, trustedOwnerKey) : (isPaired?.(publicKey) ?? false);
}

/** Who holds a certificate, whatever its dates. */
function holderOf(certificate: X509Certificate, identity: ServerIdentity): Principal {
  const { trustedCa, otherCas = [] } = identity;
  const holder = principalAmong(certificate, trustedCa ? [trustedCa, ...otherCas] : []);
  const { publicKey } = holder;
  if (publicKey && isOwners(publicKey, identity)) {
    return { kind: "user", name: OWNER, role: ADMIN, publicKey };
  }
  return holder.kind === "node" ? { ...holder, expiresMs: Date.parse(certificate.validTo) } : holder;
}

/** The far end of one connection. Its signature is checked once for each server identity, its dates at every call. */
class Peer implements Connection {
  readonly connectedAt = performance.now();
  readonly address: string;
  readonly close: () => void;
  /** In DER, which takes much less memory than a parsed one. */
  readonly #certificate: Buffer | undefined;
  readonly #identity: Watchable<ServerIdentity>;
  readonly #valid: { from: number; to: number };
  #checked: { against: ServerIdentity; holder: Principal } | undefined;

  constructor(socket: TLSSocket, identity: Watchable<ServerIdentity>) {
    const certificate = peerCertificateOf(socket);
    this.address = socket.remoteAddress ?? "";
    this.close = () => void socket.destroy();
    this.#certificate = certificate?.raw;
    this.#identity = identity;
    this.#valid = { from: Date.parse(certificate?.validFrom ?? ""), to: Date.parse(certificate?.validTo ?? "") };
  }

  /**
   * The holder whatever the certificate's dates, so that a wrong clock does not change its limits. Never use it for
   * permissions.
   */
  get holder(): Principal {
    if (!this.#certificate) return NOBODY;
    const against = this.#identity.get();
    if (this.#checked?.against !== against)
      this.#checked = { against, holder: holderOf(new X509Certificate(this.#certificate), against) };
    return this.#checked.holder;
  }

  get principal(): Principal {
    const { holder } = this;
    const { publicKey } = holder;
    if (publicKey && isOwners(publicKey, this.#identity.get())) return holder;
    return Date.now() >= this.#valid.from && Date.now() <= this.#valid.to ? holder : { kind: "stranger", publicKey };
  }
}

/**
 * Accepts TLS connections until the scope stops. gRPC's own TLS cannot take CA-signed and self-signed clients on one
 * port, so the handshake here proves only that the client holds its key, and each call asks who that is.
 */
export async function listen(
  scope: Scope,
  port: number,
  identity: Watchable<ServerIdentity>,
  accept: (socket: TLSSocket, kind: Kind) => void,
  protocol: "h2" | "http/1.1" = "h2",
): Promise<Identify> {
  const peers = new Map<string, Peer>();
  const limiter = new ConnectionLimiter(scope.log);
  const sockets = new Set<Socket>();
  const server = createServer({
    ...secureContext(identity.get()),
    ALPNProtocols: [protocol],
    requestCert: true,
    rejectUnauthorized: false,
    handshakeTimeout: HANDSHAKE_DEADLINE_MS,
  });
  identity.subscribe(scope.signal, (next) => server.setSecureContext(secureContext(next)));
  // The TCP server is separate from the TLS server, so that a refused connection costs no TLS state.
  const door = createTcpServer({ noDelay: true }, (socket) => {
    sockets.add(socket);
    socket.once("close", () => sockets.delete(socket));
    // A client may reset a connection that waits for its turn.
    socket.on("error", () => {});
    limiter.admit(socket, () => server.emit("connection", socket));
  });
  door.maxConnections = MAX_CONNECTIONS;
  server.on("tlsClientError", (_error, socket) => socket.destroy());
  server.on("secureConnection", (socket) => {
    const name = peerOf(socket);
    // One address and port can reach two of this node's addresses at once, and must not share an identity then.
    if (socket.remotePort === undefined || peers.has(name)) return void socket.destroy();
    const peer = new Peer(socket, identity);
    if (!limiter.mayStay(socket, peer.holder)) return;
    peers.set(name, peer);
    socket.once("close", () => peers.delete(name));
    accept(socket, peer.holder.kind);
  });
  scope.defer(() => {
    door.close();
    for (const socket of sockets) socket.destroy();
  });
  // The backlog is raised from its default of 511, because a connection that overflows the kernel's queue waits seconds
  // or minutes for TCP to try again.
  await once(door.listen({ port, backlog: MAX_HANDSHAKES }), "listening");
  // A failure to accept, as when descriptors have run out, costs only that connection.
  door.on("error", (error) => scope.log.debug("cannot accept a connection: %s", error.message));
  return (name) => peers.get(name) ?? CLOSED;
}
