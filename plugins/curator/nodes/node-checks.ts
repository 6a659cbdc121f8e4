import { NodeReport, NodeStatus, type Slot } from "cairn-os/plugin/messages";
import { isDnsName, isLinkLocal, isUnicast, parseAddress } from "cairn-os/plugin/network";
import { isNodeId, KEY_BYTES, nodeIdFor } from "cairn-os/plugin/pki";
import { Code, type Codec, RpcError, sameBytes } from "cairn-os/plugin/rpc";
import { excerpt } from "cairn-os/plugin/text";
import { componentFaults } from "cairn-os/plugin/updates";
import type { ClusterState, StoredNodeRecord } from "../api.ts";

const MAX_STATUS_TEXT = 128;
const MAX_NODE_SETTINGS = 512;
const MAX_KEY_SLOTS = 32;
const MAX_REPORT = { roles: 64, problems: 16, line: 512 };
/** Fields of a later release are kept, but only up to this size, because this release cannot check them. */
const MAX_UNKNOWN_BYTES = 2048;

/** How a request names a node. */
export interface NodeReference {
  readonly id: string | null;
  readonly publicKey: Uint8Array | null;
}

export function referencedId({ id, publicKey }: NodeReference): string {
  if (publicKey?.length === KEY_BYTES) return nodeIdFor(publicKey);
  if (publicKey)
    throw new RpcError(Code.INVALID_ARGUMENT, `public_key has ${publicKey.length} bytes, not ${KEY_BYTES}`);
  if (id && isNodeId(id)) return id;
  throw new RpcError(
    Code.INVALID_ARGUMENT,
    id ? `"${excerpt(id)}" is not a node ID` : "give the node's id or public_key",
  );
}

export function findRecord(state: ClusterState, reference: NodeReference): StoredNodeRecord {
  const id = referencedId(reference);
  const record = state.records.get(id);
  const isOther = record && reference.publicKey && !sameBytes(record.node.publicKey, reference.publicKey);
  if (!record || record.deleted || isOther) throw new RpcError(Code.NOT_FOUND, `there is no node ${id}`);
  return record;
}

export function hostnameFaults(hostname: string): string[] {
  const valid = hostname.length <= 63 && isDnsName(hostname) && hostname === hostname.toLowerCase();
  return valid ? [] : [`"${excerpt(hostname)}" is not a lower-case host name of up to 63 characters`];
}

const slotFits = ({ name, version, failure }: Slot): boolean =>
  name.length + version.length <= MAX_STATUS_TEXT && failure.length <= MAX_REPORT.line;

function unknownFieldFaults<T extends object>(codec: Codec<T>, message: T): string[] {
  const { type } = codec;
  const knownBytes = type.encode(type.toObject(message as never)).len;
  const unknownBytes = type.encode(message).len - knownBytes;
  if (unknownBytes <= MAX_UNKNOWN_BYTES) return [];
  return [`fields that this version does not know take ${unknownBytes} bytes; the limit is ${MAX_UNKNOWN_BYTES}`];
}

export function statusFaults(status: NodeStatus): string[] {
  const { availableRoles, externalAddress, version, bootId, slots, storage } = status;
  const address = parseAddress(externalAddress);
  const usable = address && isUnicast(address) && !(address.family === 6 && isLinkLocal(address));
  return [
    ...unknownFieldFaults(NodeStatus, status),
    ...componentFaults(status.components),
    ...(usable ? [] : [`"${excerpt(externalAddress)}" is not an IP address that other machines could reach`]),
    ...(availableRoles.length > MAX_REPORT.roles || availableRoles.some(({ length }) => length > MAX_STATUS_TEXT)
      ? [`available_roles is over ${MAX_REPORT.roles} names, or has too long a one`]
      : []),
    ...(status.nodeSettings.length > MAX_NODE_SETTINGS ||
    status.nodeSettings.some(({ length }) => length > 2 * MAX_STATUS_TEXT)
      ? [`node_settings is over ${MAX_NODE_SETTINGS} paths, or has too long a one`]
      : []),
    ...Object.entries({ version, boot_id: bootId, tpm_fingerprint: status.tpmFingerprint }).flatMap(([field, text]) =>
      text.length > MAX_STATUS_TEXT ? [`${field} is over ${MAX_STATUS_TEXT} characters`] : [],
    ),
    ...((storage?.keySlots.length ?? 0) > MAX_KEY_SLOTS ? [`storage has over ${MAX_KEY_SLOTS} key slots`] : []),
    ...(slots.length <= 2 && slots.every(slotFits)
      ? []
      : ["slots: there are more than two, or their text is too long"]),
  ];
}

export function reportFaults(report: NodeReport): string[] {
  const { healthyRoles, presentRoles, problems, warnings, settingsTrial: trial } = report;
  const { roles, problems: lines, line } = MAX_REPORT;
  const names = [healthyRoles, presentRoles, trial?.paths ?? [], Object.entries(report.keys).flat()];
  const fits = names.every(({ length }) => length <= roles) && Math.max(problems.length, warnings.length) <= lines;
  const texts = [...names.flat(), ...problems, ...warnings, trial?.digest ?? "", trial?.cause ?? ""];
  if (fits && texts.every((text) => text.length <= line)) return unknownFieldFaults(NodeReport, report);
  return [`a report has at most ${roles} roles and ${lines} problems, of ${line} characters each`];
}
