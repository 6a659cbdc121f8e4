import { X509Certificate } from "node:crypto";
import { join } from "node:path";
import type { PluginDirectories } from "cairn-os/plugin";
import type { ConsensusRole } from "cairn-os/plugin/messages";
import { isNodeId, isSignedBy, nodeIdFor, publicKeyOf } from "cairn-os/plugin/pki";
import { excerpt } from "cairn-os/plugin/text";
import { PEER_PORT } from "./api.ts";

/** Everything that decides how this node's etcd runs. */
export interface MemberConfiguration {
  readonly nodeId: string;
  readonly role: ConsensusRole;
  /** True only while founding. If it is false, an etcd without data can join a cluster but never start one. */
  readonly newCluster: boolean;
  readonly paths: MemberPaths;
}

export type MemberPaths = Readonly<
  Record<"data" | "member" | "socket" | "httpSocket" | "ca" | "certificate" | "key" | "crl", string>
>;

export function memberPaths({ persistent, runtime }: PluginDirectories): MemberPaths {
  return {
    data: join(persistent, "etcd"),
    member: join(persistent, "member"),
    socket: join(runtime, "etcd.sock"),
    httpSocket: join(runtime, "etcd-http.sock"),
    ca: join(runtime, "peer-ca.crt"),
    certificate: join(runtime, "peer.crt"),
    key: join(runtime, "peer.key"),
    crl: join(runtime, "peer.crl"),
  };
}

export function clientUrl({ socket }: MemberPaths): string {
  return `unix://${socket}`;
}

/** A member is known by its node's ID, which the hosts file resolves, so its address may change. */
export function peerUrl(nodeId: string): string {
  return `https://${nodeId}:${PEER_PORT}`;
}

function parsed(der: Uint8Array): X509Certificate | undefined {
  try {
    return new X509Certificate(der);
  } catch {
    return undefined;
  }
}

/** Everything that is wrong with a configuration. */
export function memberFaults({ nodeId, role, newCluster }: MemberConfiguration): string[] {
  const { peers } = role;
  const ca = parsed(role.caCertificate);
  const certificate = parsed(role.peerCertificate);
  const key = certificate && publicKeyOf(certificate);
  return [
    !role.incarnation && "it has no incarnation",
    !ca?.ca && "the CA certificate is missing or not a CA's",
    !certificate && "the peer certificate is missing or unreadable",
    certificate && ca && !isSignedBy(certificate, ca) && "the peer certificate is not signed by the CA",
    certificate && (!key || nodeIdFor(key) !== nodeId) && "the peer certificate is for another node's key",
    role.initialCrl[0] !== 0x30 && "the CRL is missing or not in DER",
    ...peers.map((peer) => !isNodeId(peer) && `the peer "${excerpt(peer)}" is not a node ID`),
    new Set(peers).size < peers.length && "a peer is listed twice",
    !peers.includes(nodeId) && "this node is not among the peers",
    newCluster && peers.length > 1 && "a new cluster starts with one member",
  ].filter((fault) => typeof fault === "string");
}

export function etcdFlags({ nodeId, role, newCluster, paths }: MemberConfiguration): string[] {
  const flags = {
    name: nodeId,
    "data-dir": paths.data,
    "listen-client-urls": clientUrl(paths),
    "listen-client-http-urls": `unix://${paths.httpSocket}`,
    // No other machine can reach a client socket, but etcd insists on announcing a host and a port.
    "advertise-client-urls": "unix://local-only:0",
    "listen-peer-urls": `https://0.0.0.0:${PEER_PORT}`,
    "initial-advertise-peer-urls": peerUrl(nodeId),
    "initial-cluster": role.peers.map((peer) => `${peer}=${peerUrl(peer)}`).join(","),
    "initial-cluster-state": newCluster ? "new" : "existing",
    "peer-client-cert-auth": true,
    "peer-trusted-ca-file": paths.ca,
    "peer-cert-file": paths.certificate,
    "peer-key-file": paths.key,
    "peer-crl-file": paths.crl,
    // A peer's identity is its certificate alone. The skipped check would shut out a peer whose address has changed.
    "experimental-peer-skip-client-san-verification": true,
    "tls-min-version": "TLS1.3",
    "strict-reconfig-check": true,
    "pre-vote": true,
    "auto-compaction-mode": "periodic",
    "auto-compaction-retention": "1h",
    // This is etcd's largest quota. The cluster's own is lower, and the alarm enforces it: see etcd/space-alarm.ts.
    "quota-backend-bytes": 8 * 1024 ** 3,
    "snapshot-count": 10_000,
    "enable-grpc-gateway": false,
    logger: "zap",
  };
  return Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
}
