// For the few commands that choose or make a context themselves. The package exports it as cairn-os/plugin/contexts.

export { type Presented, peekCertificates } from "../../lib/rpc/first-contact.ts";
export { checkContextName, sameCluster } from "../contexts/context-file.ts";
export { adoptContext, loadContext } from "../contexts/contexts.ts";
export { addOwnerKey, findOwner, type Owner, ownersIn, readOwner } from "../contexts/owner.ts";
export { ownerFor, usualOwnerPath } from "../contexts/owner-of-context.ts";
export { forgetSpeakers } from "../contexts/speakers.ts";
export { endpointsOf } from "../session/addresses.ts";
export { chosenClusterName } from "../session/chosen-cluster.ts";
export { claimCluster, ownerCredentials } from "../session/claim.ts";
