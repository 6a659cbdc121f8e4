// cairn-os/plugin/control-plane: the privileged services, and the rules that the cluster's own state follows.
export { mayForward, type Roster, requireControlPlane } from "../../init/api/admission.ts";
export { forwarding, handlerOf, notAForwarder, responsesOf } from "../../init/api/call.ts";
export { Pacer } from "../../init/api/connections/pacer.ts";
export type { AnyHandler } from "../../init/api/routes.ts";
export type { Founding } from "../../init/membership/founding.ts";
export { type BootControl, ControlPlaneHost, LocalNode as PrivilegedNode } from "../../init/node/built-in-services.ts";
export { calling, channelTo, type Peer } from "../../init/node/peer-calls.ts";
export { LEADER_WORK_PREFIX } from "../../init/registry/leader-work.ts";
export type { KernelLoader, NextKernel } from "../../init/update/kexec.ts";
export { MAX_REPORTED_EVENT } from "../../lib/cluster/event-limits.ts";
export { labelFaults, labelKeyFault, labelValueFault, MAX_LABELS } from "../../lib/cluster/labels.ts";
export { protectionFault } from "../../lib/cluster/storage-policy.ts";
export {
  ADMIN,
  accessEndMs,
  isUserRole,
  MAX_TTL_DAYS,
  OWNER,
  USER_ROLES,
  userNameFault,
} from "../../lib/cluster/users.ts";
export { announcementOf, nextEpoch } from "../../lib/pki/epoch.ts";
