import type { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:tls";
import { CallCredentials, ChannelCredentials, type experimental } from "@grpc/grpc-js";
import { acceptedCas, type Credentials, principalAmong, toPem } from "../pki/certificates.ts";
import { privateKeyPem } from "../pki/identity.ts";
import type { PeerCheck } from "./dated-tls.ts";
import { handshakeFailure } from "./failures.ts";
import { peerCertificateOf } from "./peer-certificate.ts";

/**
 * TLS that checks who the node is, but not its certificate's dates, which OpenSSL has no way to leave out. It is for
 * the calls that mend a wrong clock or an expired certificate.
 */
export class UndatedTls extends ChannelCredentials {
  readonly #credentials: Credentials;
  readonly #nodeId: string | undefined;
  readonly #accepts: PeerCheck | undefined;

  constructor(credentials: Credentials, nodeId: string | undefined, accepts?: PeerCheck) {
    super();
    this.#accepts = accepts;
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
        await once(socket, "secureConnect").catch((error: NodeJS.ErrnoException) => {
          throw error.code ? handshakeFailure(error.code) : error;
        });
        const refusal = this.#refusalOf(peerCertificateOf(socket));
        if (refusal === undefined) return { socket, secure: true };
        socket.destroy();
        throw handshakeFailure(refusal);
      },
      waitForReady: async () => {},
      getCallCredentials: () => CallCredentials.createEmpty(),
      destroy() {},
    };
  }

  /** The code with which Node's own checks would refuse the certificate, if it is not the awaited node's. */
  #refusalOf(presented: X509Certificate | undefined): string | undefined {
    if (!presented) return "UNABLE_TO_VERIFY_LEAF_SIGNATURE";
    const holder = principalAmong(presented, acceptedCas(this.#credentials));
    if (holder.kind === "node") {
      const isAwaited = (this.#nodeId ?? holder.name) === holder.name && (this.#accepts?.(presented) ?? true);
      return isAwaited ? undefined : "ERR_TLS_CERT_ALTNAME_INVALID";
    }
    // A node that is not enrolled signs its own certificate, which the caller has then pinned as the CA.
    if (presented.raw.equals(this.#credentials.caCertificate)) return undefined;
    return presented.verify(presented.publicKey) ? "DEPTH_ZERO_SELF_SIGNED_CERT" : "UNABLE_TO_VERIFY_LEAF_SIGNATURE";
  }
}
