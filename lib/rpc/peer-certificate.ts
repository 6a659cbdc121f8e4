import { X509Certificate } from "node:crypto";
import type { TLSSocket } from "node:tls";

/**
 * The certificate of a connection's other end, if it presented one. Node's `getPeerX509Certificate` would never free the
 * rest of the peer's chain, which anyone who can connect could use to fill the memory, so the linter refuses it.
 */
export function peerCertificateOf(socket: TLSSocket): X509Certificate | undefined {
  const raw: Buffer | undefined = socket.getPeerCertificate()?.raw;
  return raw && new X509Certificate(raw);
}
