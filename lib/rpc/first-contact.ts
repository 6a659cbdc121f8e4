import { X509Certificate } from "node:crypto";
import { connect } from "node:tls";
import type { Endpoint } from "../network/endpoint.ts";
import { succeeds } from "../pki/lineage.ts";
import { connectionError, dialError } from "./failures.ts";

export interface Presented {
  readonly leaf: X509Certificate;
  /** The end of the chain: the cluster's CA, or the leaf again if the node is not enrolled. */
  readonly root: X509Certificate;
}

/**
 * Returns the certificates that a node presents, unverified. Nothing is sent over this connection: a caller that
 * decides to trust them dials again with `root` as the only trusted certificate.
 */
export function peekCertificates(endpoint: Endpoint, timeoutMs: number): Promise<Presented> {
  return new Promise((resolve, reject) => {
    const socket = connect({ ...endpoint, rejectUnauthorized: false, ALPNProtocols: ["h2"], minVersion: "TLSv1.3" });
    const fail = (error: Error): void => {
      socket.destroy();
      reject(error);
    };
    socket.setTimeout(timeoutMs, () => fail(connectionError(endpoint, "silent")));
    socket.on("error", (error: NodeJS.ErrnoException) => fail(dialError(endpoint, error.code)));
    socket.once("secureConnect", () => {
      const { raw, issuerCertificate } = socket.getPeerCertificate(true);
      socket.destroy();
      resolve({ leaf: new X509Certificate(raw), root: new X509Certificate(issuerCertificate?.raw ?? raw) });
    });
  });
}

/** The CA of the node at an endpoint, if that has replaced `ca`. */
export async function successorAt(
  endpoint: Endpoint,
  ca: Uint8Array,
  timeoutMs: number,
): Promise<Uint8Array | undefined> {
  const presented = await peekCertificates(endpoint, timeoutMs).catch(() => undefined);
  return presented && succeeds(presented.root.raw, ca) ? presented.root.raw : undefined;
}
