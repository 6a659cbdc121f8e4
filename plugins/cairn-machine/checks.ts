// What can be said of sysctls, modules and kernel arguments before a kernel has seen them.
import { excerpt } from "cairn-os/plugin/text";

const FOR_PODS = "pods need it";
const FOR_KUBELET = "the kubelet sets it so at each start";
/** Each may be given only with the value that it has anyway. */
const FIXED_SYSCTLS: Readonly<Record<string, readonly [value: string | undefined, reason: string]>> = {
  "net/ipv4/ip_forward": ["1", FOR_PODS],
  "net/ipv4/conf/all/forwarding": ["1", FOR_PODS],
  "vm/overcommit_memory": ["1", FOR_KUBELET],
  "vm/panic_on_oom": ["0", FOR_KUBELET],
  "kernel/panic": ["10", FOR_KUBELET],
  "kernel/panic_on_oops": ["1", FOR_KUBELET],
  "kernel/modules_disabled": ["0", "Cairn loads modules while it runs, and only a reboot undoes it"],
  "kernel/modprobe": [undefined, "Cairn loads modules while it runs"],
  "kernel/hostname": [undefined, "the host name is among the node's parameters"],
};

const BOOTS = "it decides what boots, and only the verified system may";
const FALLS_BACK = "a failed boot must fall back by itself";
const REFUSED_ARGUMENTS: readonly (readonly [RegExp, string])[] = [
  [/^(cairn\.|dm.verity\.|dm.mod\.create|(init|rdinit|root|initrd|noinitrd|--)(=|$))/, BOOTS],
  [/^(panic|nowatchdog|noefi|efi=noruntime)(=|$)/, FALLS_BACK],
  [/^cgroup_(no_v1|disable)=.*\b(memory|cpu|cpuset|pids)\b/, FOR_PODS],
];

/** The path below /proc/sys. As for sysctl(8), a name whose first separator is a slash is the path itself. */
export function sysctlPath(name: string): string {
  return /^[^.]*\//.test(name) ? name : name.replace(/[./]/g, (separator) => (separator === "." ? "/" : "."));
}

export function sysctlFault(name: string, value: string): string | undefined {
  const path = sysctlPath(name);
  if (!/^[a-z]+(\/[\w-][\w.@-]*)+$/.test(path)) return "it is not a sysctl's name, such as net.core.somaxconn";
  if (!/^[!-~]([ -~\t]*[!-~])?$/.test(value)) return "its value must be one line of printable ASCII, and not empty";
  const [needed, reason] = (Object.hasOwn(FIXED_SYSCTLS, path) && FIXED_SYSCTLS[path]) || [value];
  if (needed === value) return undefined;
  return `it ${needed === undefined ? "cannot be set" : `must stay ${needed}`}, because ${reason}`;
}

export function moduleFault(text: string): string | undefined {
  if (/^\w[\w-]{0,63}( +\w[\w-]*(=[!#-~]+)?)*$/.test(text)) return undefined;
  return `"${excerpt(text)}" is not a module's name with its parameters, such as "nbd nbds_max=32"`;
}

export function kernelArgumentFault(text: string): string | undefined {
  if (!/^[!#-~]+$/.test(text)) return "give each argument as an item of its own, in ASCII and without spaces or quotes";
  const [, reason] = REFUSED_ARGUMENTS.find(([pattern]) => pattern.test(text)) ?? [];
  return reason && `"${excerpt(text)}" is refused, because ${reason}`;
}

/** Why an argument that is otherwise acceptable is not signed for Secure Boot, if it is not. */
export function signingFault(text: string): string | undefined {
  if (!/^(lockdown|lsm)(=|$)/.test(text)) return undefined;
  return `"${excerpt(text)}" is not signed, because under Secure Boot the kernel must stay locked down`;
}
