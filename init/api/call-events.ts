// Decides which calls are recorded as events, and in what words. A call is an event unless its permission allows only
// reading or it is exempted here or by its plugin, so a new RPC that nobody has described is recorded too, under its
// own name.
import type { Method } from "../../lib/rpc/method.ts";
import {
  MaintenanceRpc,
  ManagementRpc,
  type Network,
  NodeDisksRpc,
  NodeInspectionRpc,
  NodeNetworkRpc,
  NodeServiceRpc,
  NodeUpdateRpc,
  Permission,
  RecoveryRpc,
  SettingsRpc,
  UpkeepRpc,
  UsersRpc,
} from "../../proto/generated/index.ts";

/** Describes a call as an event. Viewers can read events, so a description must leave out every secret. */
export interface CallEvent<Request = unknown, Response = unknown> {
  /** Returns the action and then its details. For a stream of requests, it is given the first request. */
  describe(request: Request): readonly [string, ...(string | false)[]];
  /** Further details, from each response. */
  notes?(response: Response): readonly string[];
  /** For an idempotent call, returns what all attempts at it have in common, so that they are recorded as one event. */
  identify?(request: Request): string;
  /** Whether a stream of responses has come far enough that the action goes on without the caller. */
  isCommitted?(response: Response): boolean;
}

/** Calls between nodes are not recorded, because they follow from an operator's call, which is the event. */
export const UNRECORDED_PERMISSIONS = [
  Permission.PERMISSION_ENROL,
  Permission.PERMISSION_MEMBER,
  Permission.PERMISSION_NODE,
  Permission.PERMISSION_READ,
  Permission.PERMISSION_READ_LOGS,
];

const EXEMPT: readonly Pick<Method, "path">[] = [
  // These change nothing that runs.
  UpkeepRpc.getDataUsage,
  UsersRpc.listUsers,
  // A machine that is being installed has no cluster to tell, and nowhere to keep an event.
  MaintenanceRpc.install,
  // The leader writes the events of these in one transaction with their changes.
  ManagementRpc.getRegisterTicket,
  ManagementRpc.approveNode,
  ManagementRpc.updateNodeRoles,
  ManagementRpc.updateNodeLabels,
  ManagementRpc.decommissionNode,
  ManagementRpc.deleteNode,
  ManagementRpc.configureCluster,
  SettingsRpc.changeSettings,
  SettingsRpc.applyCluster,
  UsersRpc.addUser,
  UsersRpc.revokeUser,
];

/** A method's path, with its event or with none. */
export type CallDescription = readonly [path: string, event: CallEvent | undefined];

/** Exempts a call that changes nothing that runs, or whose event the leader writes together with its change. */
export const unrecordedCall = ({ path }: Pick<Method, "path">): CallDescription => [path, undefined];

export function describeCall<Request, Response>(
  { path }: Method<Request, Response>,
  describe: CallEvent<Request>["describe"],
  more: Omit<CallEvent<Request, Response>, "describe"> = {},
): CallDescription {
  return [path, { describe, ...more }];
}

function addressesOf(network: Network | null): string {
  const links = (network?.interfaces ?? []).map(({ name, mac, dhcp, dhcp6, addresses }) =>
    [name || mac || "by match", ...(dhcp ? ["DHCP"] : []), ...(dhcp6 ? ["DHCPv6"] : []), ...addresses].join(" "),
  );
  return links.join(", ") || "DHCP on all links";
}

const toVersion = { notes: ({ version }: { version: string }) => [`to version ${version}`] };
const oncePerTrial = { identify: ({ trialId }: { trialId: string }) => trialId };

const DESCRIBED = new Map([
  describeCall(NodeNetworkRpc.tryNetwork, ({ network }) => ["network.try", addressesOf(network)]),
  describeCall(NodeNetworkRpc.confirmNetwork, () => ["network.confirm"], oncePerTrial),
  describeCall(NodeNetworkRpc.revertNetwork, () => ["network.revert"], oncePerTrial),
  describeCall(NodeServiceRpc.reboot, ({ skipDrain }) => ["node.reboot", skipDrain && "without a drain"]),
  describeCall(NodeServiceRpc.powerOff, ({ skipDrain }) => ["node.poweroff", skipDrain && "without a drain"]),
  describeCall(
    NodeServiceRpc.shutDown,
    ({ powerOff, skipDrain, requireDrain }) => [
      powerOff ? "node.poweroff" : "node.reboot",
      skipDrain && "without a drain",
      requireDrain && "only after a whole drain",
    ],
    { isCommitted: ({ begun }) => begun },
  ),
  describeCall(NodeServiceRpc.reset, ({ force }) => ["node.reset", force && "forced"]),
  describeCall(NodeServiceRpc.unlock, () => ["node.unlock"]),
  describeCall(NodeUpdateRpc.installUpdate, () => ["node.update"], toVersion),
  describeCall(NodeUpdateRpc.rollback, () => ["node.rollback"], toVersion),
  describeCall(RecoveryRpc.redirectNode, ({ directory }) => [
    "node.redirect",
    `to ${(directory?.nodes ?? []).map(({ address }) => address).join(", ")}`,
  ]),
  describeCall(NodeDisksRpc.wipeDisk, ({ disk, dryRun }) => ["disk.wipe", disk, dryRun && "dry run"]),
  describeCall(NodeDisksRpc.rebuildMirror, ({ disk, dryRun }) => ["disk.mirror", disk, dryRun && "dry run"]),
  describeCall(NodeInspectionRpc.capture, ({ link, filter }) => ["node.capture", link, filter]),
  describeCall(UpkeepRpc.removeData, ({ path }) => ["disk.remove", path], { notes: ({ mounts }) => mounts }),
]);

/** Returns undefined for a call that is not recorded as an event. */
export function callEventOf(
  { path, permission }: Pick<Method, "path" | "permission">,
  ofPlugins: readonly CallDescription[] = [],
): CallEvent | undefined {
  if (UNRECORDED_PERMISSIONS.includes(permission) || EXEMPT.some((method) => method.path === path)) return undefined;
  const declared = ofPlugins.find(([described]) => described === path);
  if (declared && !DESCRIBED.has(path)) return declared[1];
  return DESCRIBED.get(path) ?? { describe: () => [`call.${path.slice(path.lastIndexOf("/") + 1)}`] };
}
