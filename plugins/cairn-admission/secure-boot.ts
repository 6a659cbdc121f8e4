// What nodes say of their own Secure Boot.
import { type LeaderContext, type Node, NodeState } from "cairn-os/plugin";
import { termOf } from "../curator/api.ts";
import type { AdmissionSettings } from "./settings.ts";

const MAX_NAMED = 8;

export function secureBootFault({ status }: Node): string | undefined {
  if (!status?.secureBoot?.enforced) return "Secure Boot is off";
  return status.secureBoot.signed ? undefined : "the image was built without --secure-boot";
}

function unboundKey({ status }: Node): string | undefined {
  const { keyBound, obstacle } = status?.secureBoot ?? {};
  return keyBound ? undefined : `the disk's key is not bound to Secure Boot${obstacle ? ` (${obstacle})` : ""}`;
}

/** One line for each fault, with the nodes that have it. */
function byFault(nodes: readonly Node[], faultOf: (node: Node) => string | undefined | false): string[] {
  const hostnames = new Map<string, string[]>();
  for (const node of nodes) {
    const fault = faultOf(node);
    if (fault) (hostnames.get(fault) ?? hostnames.set(fault, []).get(fault))?.push(node.hostname);
  }
  return [...hostnames].map(([fault, names]) => {
    const more = names.length > MAX_NAMED ? ` and ${names.length - MAX_NAMED} more` : "";
    return `${names.sort().slice(0, MAX_NAMED).join(", ")}${more}: ${fault}`;
  });
}

/** These are no problems, because a problem would hold up the update that brings a signed image. */
export function warningsOf(context: LeaderContext<AdmissionSettings>): string[] {
  const { mode, secure_boot } = context.settings.get();
  const nodes = [...termOf(context).state.records.values()].flatMap(({ node, deleted }) =>
    !deleted && node.state === NodeState.NODE_STATE_UP ? node : [],
  );
  const isRequired = secure_boot === "required";
  const isExpected = isRequired || nodes.some(({ status }) => status?.secureBoot?.enforced);
  const unsecured = isExpected ? byFault(nodes, (node) => secureBootFault(node) ?? unboundKey(node)) : [];
  const unattested = "it has not attested, so it gets its disk's key without a quote";
  return [
    ...unsecured.map((line) => (isRequired ? `${line}, though admission.secure_boot is required` : line)),
    ...(mode === "attested" ? byFault(nodes, ({ tpmFingerprint }) => !tpmFingerprint && unattested) : []),
  ];
}
