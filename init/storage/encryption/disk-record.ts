import type { Init } from "../../../lib/formats/protobuf.ts";
import { hostnameCause } from "../../../lib/parameters/checks.ts";
import { networkFaults, timeFaults } from "../../../lib/parameters/network-checks.ts";
import { fromPem } from "../../../lib/pki/certificates.ts";
import { LockedNode, NodeParameters } from "../../../proto/generated/index.ts";

/** A record of this size still fits into the header, in base64 and with the cluster's directory beside it. */
const MAX_BYTES = 128 * 1024;

/** What a node with these parameters must know while it is locked. Their ticket and claim secret stay out of it. */
export function lockedNodeFrom(given: NodeParameters | null): Init<LockedNode> {
  const unneeded = { bootstrap: null, register: null, proxy: null, trustedCas: [] };
  const parameters = Object.assign(NodeParameters.create(given ?? {}), unneeded);
  return {
    parameters,
    caCertificate: given?.register ? fromPem(given.register.caCertificate) : undefined,
    ownerPublicKey: given?.bootstrap?.ownerPublicKey,
  };
}

/**
 * The record's parameters, unless they are invalid. Anyone who has the disk can change them, and they go into programs'
 * configurations while the TPM still gives the disk's key.
 */
export function checkedParameters({ parameters }: Pick<LockedNode, "parameters">): NodeParameters | undefined {
  if (!parameters) return undefined;
  const { hostname, network, time } = parameters;
  const faults = [...(network ? networkFaults(network) : []), ...(time ? timeFaults(time) : [])];
  return faults.length > 0 || hostnameCause(hostname) ? undefined : parameters;
}

export function recordFault(parameters: NodeParameters): string | undefined {
  const { length } = LockedNode.encode(lockedNodeFrom(parameters));
  if (length <= MAX_BYTES) return undefined;
  return `the labels and network settings take ${length} bytes, and an encrypted disk's header holds ${MAX_BYTES}`;
}
