import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:tls";
import { CallCredentials, ChannelCredentials, type experimental } from "@grpc/grpc-js";
import { type Credentials, principalOf, toPem } from "../certificates.ts";
import { privateKeyPem } from "../identity.ts";

/**
 * TLS that checks who the node is, but not its certificate's dates, which OpenSSL has no way to leave out. It is for
 * the calls that mend a wrong clock or an expired certificate.
 */
export class UndatedTls extends ChannelCredentials {
  readonly #credentials: Credentials;
  readonly #nodeId: string | undefined;

  constructor(credentials: Credentials, nodeId: string | undefined) {
    super();
    this.#credentials = credentials;
    this.#nodeId = nodeId;
  }

  _isSecure(): boolean {
    return true;
  }

  _equals(other: ChannelCredentials): boolean {
    return this === other;
  }

  _createSecureConnector(): experimental.SecureConnector {
    const { keys, certificate } = this.#credentials;
    const identity = { key: privateKeyPem(keys), cert: toPem(certificate) };
    return {
      connect: async (plain) => {
        const socket = connect({
          ...identity,
          socket: plain,
          ALPNProtocols: ["h2"],
          minVersion: "TLSv1.3",
          rejectUnauthorized: false,
        });
        // gRPC learns of a later failure from the socket's closing.
        socket.on("error", () => {});
        await once(socket, "secureConnect");
        if (this.#accepts(socket.getPeerX509Certificate())) return { socket, secure: true };
        socket.destroy();
        throw new Error(`the certificate there is not that of ${this.#nodeId ?? "a node"} in this cluster`);
      },
      waitForReady: async () => {},
      getCallCredentials: () => CallCredentials.createEmpty(),
      destroy() {},
    };
  }

  #accepts(presented: X509Certificate | undefined): boolean {
    if (!presented) return false;
    const ca = new X509Certificate(this.#credentials.caCertificate);
    const holder = principalOf(presented, ca);
    // A node that is not enrolled signs its own certificate, which the caller has then pinned as the CA.
    if (holder.kind !== "node") return presented.raw.equals(ca.raw);
    return this.#nodeId === undefined || holder.name === this.#nodeId;
  }
}
