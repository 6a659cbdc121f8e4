import type { X509Certificate } from "node:crypto";
import type { TLSSocket } from "node:tls";
import { ChannelCredentials, type experimental } from "@grpc/grpc-js";
import { acceptedCas, type Credentials, toPem } from "../pki/certificates.ts";
import { privateKeyPem } from "../pki/identity.ts";
import { handshakeFailure } from "./failures.ts";
import { peerCertificateOf } from "./peer-certificate.ts";

/** A further check of a certificate that has been verified. */
export type PeerCheck = (presented: X509Certificate | undefined) => boolean;

/** gRPC's own TLS, except that a failed handshake is reported by its code. */
export class DatedTls extends ChannelCredentials {
  readonly #tls: ChannelCredentials;
  readonly #accepts: PeerCheck | undefined;

  constructor(credentials: Credentials, accepts?: PeerCheck) {
    super();
    const { keys, certificate } = credentials;
    this.#accepts = accepts;
    const trusted = acceptedCas(credentials).map(toPem).join("");
    const pems = [trusted, privateKeyPem(keys), toPem(certificate)].map((pem) => Buffer.from(pem));
    this.#tls = ChannelCredentials.createSsl(pems[0], pems[1], pems[2]);
  }

  _isSecure(): boolean {
    return true;
  }

  _equals(other: ChannelCredentials): boolean {
    return this === other;
  }

  _createSecureConnector(
    ...args: Parameters<ChannelCredentials["_createSecureConnector"]>
  ): experimental.SecureConnector {
    const connector = this.#tls._createSecureConnector(...args);
    return {
      connect: async (plain) => {
        const connected = await connector.connect(plain).catch((error: NodeJS.ErrnoException) => {
          throw error.code ? handshakeFailure(error.code) : error;
        });
        if (this.#accepts?.(peerCertificateOf(connected.socket as TLSSocket)) ?? true) return connected;
        connected.socket.destroy();
        throw handshakeFailure("ERR_TLS_CERT_ALTNAME_INVALID");
      },
      waitForReady: () => connector.waitForReady(),
      getCallCredentials: () => connector.getCallCredentials(),
      destroy: () => connector.destroy(),
    };
  }
}
