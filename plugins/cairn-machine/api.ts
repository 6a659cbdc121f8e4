// How a node reaches what is outside its cluster: through which proxy, and trusting which CAs.
import { mkdir, rm } from "node:fs/promises";
import { Agent as HttpAgent } from "node:http";
import { Agent as HttpsAgent } from "node:https";
import { join } from "node:path";
import { rootCertificates } from "node:tls";
import { isDeepStrictEqual } from "node:util";
import { derive, type Watchable, writeAtomically } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { certificatesIn, isExcepted } from "cairn-os/plugin/network";
import settings from "./settings.ts";

const LOOPBACK = ["localhost", "127.0.0.0/8", "::1"];

export interface Egress {
  /** The proxies' URLs, with their credentials. Empty if there is none. */
  readonly http: string;
  readonly https: string;
  readonly exceptions: readonly string[];
  /** In PEM. */
  readonly cas: readonly string[];
}

type Node = Pick<PrivilegedNode, "view" | "parameters">;

export function egressOf(node: Node): Egress {
  const { proxy, trusted_cas } = settings.read(node.view.get()?.configuration);
  const { proxy: own, trustedCas = [] } = node.parameters() ?? {};
  const { http = "", https = "" } = proxy.http || proxy.https ? proxy : (own ?? {});
  const withLogin = (text: string): string => {
    const [username = "", password = ""] = [proxy.username, proxy.password].map((each) =>
      encodeURIComponent(each ?? ""),
    );
    return text && Object.assign(new URL(text), { username, password }).href.replace(/\/$/, "");
  };
  return {
    http: withLogin(http),
    https: withLogin(https),
    exceptions: http || https ? [...LOOPBACK, ...proxy.no_proxy, ...(own?.noProxy ?? [])] : [],
    cas: [...trusted_cas, ...trustedCas],
  };
}

export const followEgress = (signal: AbortSignal, node: Node): Watchable<Egress> =>
  derive(signal, [node.view], () => egressOf(node), isDeepStrictEqual);

/** The environment for a program written in Go. The CAs are written into `directory`, which is theirs alone. */
export async function egressEnvironment(
  { http, https, exceptions, cas }: Egress,
  directory: string,
  direct: readonly string[] = [],
): Promise<Record<string, string>> {
  await rm(directory, { recursive: true, force: true });
  await mkdir(directory, { recursive: true });
  await writeAtomically(join(directory, "trusted.pem"), cas.flatMap(certificatesIn).join(""));
  const proxies = { HTTP_PROXY: http, HTTPS_PROXY: https, NO_PROXY: [...exceptions, ...direct].join(",") };
  return { ...((http || https) && proxies), ...(cas.length > 0 && { SSL_CERT_DIR: directory }) };
}

/** For the option `ca` of a TLS client. */
export const trustedBy = ({ cas }: Egress): string[] | undefined =>
  cas.length > 0 ? [...rootCertificates, ...cas.flatMap(certificatesIn)] : undefined;

/** An agent for requests to one server. The caller destroys it. */
export function agentFor(egress: Egress, { protocol, hostname }: URL, keepAlive = false): HttpAgent {
  const isSecure = protocol === "https:";
  const proxy = isExcepted(hostname.replace(/^\[|\]$/g, ""), egress.exceptions)
    ? ""
    : isSecure
      ? egress.https
      : egress.http;
  const options = { keepAlive, ...(proxy && { proxyEnv: { HTTP_PROXY: proxy, HTTPS_PROXY: proxy } }) };
  return isSecure ? new HttpsAgent(options) : new HttpAgent(options);
}
