// The names that Cairn's parts have, in Cairn and in Kubernetes. This folder is not a plugin. It imports nothing, so
// that cairnctl can use it without loading a node's code.

export const CONTROLLER_ROLE = "kubernetes-controller";
export const WORKER_ROLE = "kubernetes-worker";

export const API_SERVER_PORT = 6443;
export const KUBELET_PORT = 10250;
/** A name that every API server's certificate has, whatever address leads to it. */
export const API_SERVER_NAME = "kubernetes";
export const CLUSTER_DOMAIN = "cluster.local";
export const DNS_PORT = 53;
/** Where a worker's name server itself listens. */
export const NAME_SERVER_PORT = 7838;
/** Names the Service that an EndpointSlice belongs to. */
export const SERVICE_NAME_LABEL = "kubernetes.io/service-name";

/** Who owns the fields that Cairn sets on Kubernetes objects. */
export const FIELD_MANAGER = "cairn";

/** The name with which an API server passes requests on to an aggregated API. */
export const AGGREGATOR = "cairn:aggregator";

/** The group of the programs that run a worker's network, such as kube-proxy and cluster DNS. */
export const NETWORK_GROUP = "cairn:node-network";

/** A Node object has this label, with the ID of the node whose kubelet made it. */
export const NODE_ID_LABEL = "cairn.dev/node-id";
/** What a worker's health says until a network of the operator's own is installed. */
export const AWAITS_CNI = "it waits for a CNI";

export const kubeletUser = (nodeName: string): string => `system:node:${nodeName}`;
/** A host name may pass to another machine, so a kubelet's certificate also says which node it was made for. */
export const kubeletGroup = (nodeId: string): string => `cairn:kubelet:${nodeId}`;
export const networkUser = (nodeId: string): string => `${NETWORK_GROUP}:${nodeId}`;
/** The prefix keeps a person from being taken for one of Kubernetes' own users. */
export const personUser = (name: string): string => `cairn:user:${name}`;
export const personGroup = (role: string): string => `cairn:${role}`;

export const MAX_IMAGE_ARCHIVE_BYTES = 16 * 2 ** 30;

/** The default lifetime of the certificates of Kubernetes' programs. */
export const DEFAULT_LIFETIME_SECONDS = 90 * 86_400;

/** The names under which controllers and workers report what they use of Kubernetes' keys. */
export const KEY_PROOFS = { controller: "kubernetes-controller", worker: "kubernetes-worker" } as const;
