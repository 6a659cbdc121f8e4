import { sameBytes } from "../../lib/formats/protobuf.ts";
import { type Endpoint, formatEndpoint, parseEndpoint } from "../../lib/network/endpoint.ts";
import { type Credentials, isSignedBy, publicKeyOf, toPem } from "../../lib/pki/certificates.ts";
import { isNodeId, privateKeyPem } from "../../lib/pki/identity.ts";
import { areRelated } from "../../lib/pki/lineage.ts";
import { expiryMs } from "../../lib/settings/lifetimes.ts";
import { excerpt } from "../../lib/text/text.ts";
import { KeyFile, renderKeyFile } from "./key-file.ts";

export const MAX_ENDPOINTS = 64;
const MAX_FORWARDS = 256;

/** All that it takes to reach one cluster as one user. */
export interface Context {
  readonly name: string;
  readonly endpoints: readonly Endpoint[];
  readonly credentials: Credentials;
  /** The IDs of the control plane's nodes when the context was made for another user. See speakers.ts. */
  readonly controlPlane?: readonly string[] | undefined;
  /** By a plugin's port: where a local cluster forwards it from, since the nodes' own addresses cannot be reached. */
  readonly forwardedEndpoints?: Readonly<Record<number, readonly Endpoint[]>> | undefined;
  /** The local cluster on this host that it belongs to. */
  readonly localCluster?: string | undefined;
}

/** A context's name is also a file's name, so it must not be able to lead out of the directory. */
export function checkContextName(name: string): string {
  if (/^[A-Za-z0-9][A-Za-z0-9._@-]{0,127}$/.test(name)) return name;
  throw new Error(
    `"${excerpt(name)}" cannot name a context: use up to 128 letters, digits and . _ @ -, starting with a letter or digit`,
  );
}

function checkNodeId(text: string): string {
  if (isNodeId(text)) return text;
  throw new Error(`"${excerpt(text)}" is not a node ID`);
}

export function renderContext(context: Context): string {
  const { name, endpoints, credentials, controlPlane, forwardedEndpoints = {}, localCluster } = context;
  const forwards = Object.entries(forwardedEndpoints).flatMap(([port, all]) =>
    all.map((each) => `${port}=${formatEndpoint(each)}`),
  );
  return renderKeyFile({
    name,
    endpoints: endpoints.map(formatEndpoint),
    controlPlane: controlPlane?.length ? controlPlane : undefined,
    forwardedEndpoints: forwards.length > 0 ? forwards : undefined,
    localCluster,
    caCertificate: toPem(credentials.caCertificate),
    certificate: toPem(credentials.certificate),
    privateKey: privateKeyPem(credentials.keys),
  });
}

function readForwards(file: KeyFile): Record<number, Endpoint[]> {
  const forwards = file.list("forwardedEndpoints", MAX_FORWARDS, (text) => {
    const [, port, endpoint] = /^(\d{1,5})=(.*)$/.exec(text) ?? [];
    if (endpoint === undefined) throw new Error(`"${excerpt(text)}" is not of the form PORT=HOST:PORT`);
    return [Number(port), parseEndpoint(endpoint)] as const;
  });
  const byPort: Record<number, Endpoint[]> = {};
  for (const [port, endpoint] of forwards) byPort[port] = [...(byPort[port] ?? []), endpoint];
  return byPort;
}

export async function readContextFile(path: string): Promise<Context> {
  const file = await KeyFile.read(path, "a context");
  const name = file.text("name", checkContextName);
  const endpoints = file.list("endpoints", MAX_ENDPOINTS, parseEndpoint);
  const ca = file.certificate("caCertificate");
  const certificate = file.certificate("certificate");
  const keys = file.keyPair("privateKey");
  if (!isSignedBy(ca, ca)) throw file.fault("caCertificate", "it does not match its own signature, so it is damaged");
  if (!isSignedBy(certificate, ca)) throw file.fault("certificate", "it is not signed by the CA in caCertificate");
  if (!sameBytes(publicKeyOf(certificate) ?? new Uint8Array(), keys.publicKey)) {
    throw file.fault("privateKey", "it is not the certificate's key");
  }
  return {
    name,
    endpoints,
    credentials: { keys, certificate: certificate.raw, caCertificate: ca.raw },
    controlPlane: file.has("controlPlane") ? file.list("controlPlane", MAX_ENDPOINTS, checkNodeId) : undefined,
    forwardedEndpoints: file.has("forwardedEndpoints") ? readForwards(file) : undefined,
    localCluster: file.has("localCluster") ? file.text("localCluster", String) : undefined,
  };
}

export function expiryOf({ credentials }: Context): Date {
  return new Date(expiryMs(credentials.certificate));
}

export function sameCluster(a: Context, b: Context): boolean {
  return areRelated(a.credentials.caCertificate, b.credentials.caCertificate);
}

/** Whether one can replace the other with nothing lost. */
export function sameIdentity(a: Context, b: Context): boolean {
  return sameCluster(a, b) && sameBytes(a.credentials.keys.publicKey, b.credentials.keys.publicKey);
}
