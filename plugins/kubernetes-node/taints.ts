import { excerpt, labelKeyFault, labelValueFault } from "cairn-os/plugin/text";

export interface Taint {
  readonly key: string;
  readonly value?: string;
  readonly effect: string;
}

/** Reads kubectl's form: KEY=VALUE:EFFECT, or KEY:EFFECT. */
export function parseTaint(text: string): Taint | undefined {
  const [, key, value, effect] = /^([^=:]+)(?:=([^:]*))?:(NoSchedule|PreferNoSchedule|NoExecute)$/.exec(text) ?? [];
  return key && effect ? { key, ...(value && { value }), effect } : undefined;
}

export const taintsIn = (texts: readonly string[]): Taint[] => texts.flatMap((text) => parseTaint(text) ?? []);

/** Kubernetes allows a node one taint for each key and effect. */
export const taintId = ({ key, effect }: Taint): string => `${key}:${effect}`;

export function taintFault(text: string): string | undefined {
  const taint = parseTaint(text);
  if (!taint)
    return `"${excerpt(text)}" is not KEY=VALUE:EFFECT, with the effect NoSchedule, PreferNoSchedule or NoExecute`;
  if (taint.key.startsWith("node.kubernetes.io/"))
    return "Kubernetes sets and removes the taints of node.kubernetes.io";
  return labelKeyFault(taint.key) ?? labelValueFault(taint.value ?? "");
}
