import { labelValueFault } from "cairn-os/plugin/control-plane";
import type { Node } from "cairn-os/plugin/messages";
import type { Pattern } from "cairn-os/plugin/patterns";
import type { Metadata } from "../kubernetes-client/api.ts";
import { FIELD_MANAGER } from "../kubernetes-names/api.ts";

export const HOSTNAME_LABEL = "cairn.dev/hostname";
/** The kubelet sets these labels, and would undo any change to them. */
const KUBELETS_OWN = /^((beta\.)?kubernetes\.io\/(hostname|os|arch)|cairn\.dev\/node-id)$/;

/** The labels that Cairn puts on a node's Node object. */
export function wantedLabels(
  { labels, roles, hostname }: Pick<Node, "labels" | "roles" | "hostname">,
  rules: readonly Pattern[],
): Record<string, string> {
  return Object.fromEntries([
    ...Object.entries(labels).filter(([key]) => !KUBELETS_OWN.test(key) && rules.some((rule) => rule.test(key))),
    ...Object.keys(roles).map((role) => [`node-role.kubernetes.io/${role}`, ""]),
    ...(labelValueFault(hostname) ? [] : [[HOSTNAME_LABEL, hostname]]),
  ]);
}

/** The labels of an object that Cairn put there, and that nobody has changed since. */
export function appliedLabels({ labels = {}, managedFields = [] }: Metadata): Record<string, string> {
  const ours = managedFields.find(({ manager, operation }) => manager === FIELD_MANAGER && operation === "Apply");
  const fields = ours?.fieldsV1?.["f:metadata"]?.["f:labels"] ?? {};
  return Object.fromEntries(Object.entries(labels).filter(([key]) => `f:${key}` in fields));
}
