// Loads modules and sets sysctls, and undoes those that are no longer wanted. What it has changed is noted in memory's
// file system, which lasts exactly as long as the changes do.
import { existsSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execute, type LocalNode, repeat, type Scope, Value, writeAtomically } from "cairn-os/plugin";
import { readIfPresent } from "cairn-os/plugin/files";
import { hasCode, messageOf } from "cairn-os/plugin/text";
import { sysctlPath } from "./checks.ts";

/** Other programs set some sysctls when they start, as kube-proxy does for connection tracking. */
const REASSERT_MS = 30_000;
/** These sysctls exist only once their module is loaded. */
const MODULE_OF = { "net/bridge/": "br_netfilter", "net/netfilter/nf_conntrack": "nf_conntrack" };

export interface WantedKernel {
  readonly sysctls: Readonly<Record<string, string>>;
  readonly modules: readonly string[];
  /** Whether modules may be loaded at all. */
  readonly loads: boolean;
}

interface Changes {
  /** The modules that were loaded here, with their parameters. */
  modules: string[];
  /** What each sysctl was before, by its path. */
  originals: Record<string, string>;
}

const fileOf = (path: string): string => join("/proc/sys", path);
const wordsOf = (module: string): string[] => module.split(/ +/);
const isLoaded = (name = ""): boolean => existsSync(`/sys/module/${name.replaceAll("-", "_")}/initstate`);

/** A network namespace has only some of the network's sysctls for itself. The rest are absent or read-only there. */
export function worksInSandbox(name: string): boolean {
  const path = sysctlPath(name);
  return path.startsWith("net/") && !HOSTS_OWN.test(path);
}
const HOSTS_OWN =
  /^net\/(bridge\/|netfilter\/nf_conntrack_(max|buckets)|core\/(?!somaxconn$)|ipv[46]\/neigh\/default\/|ipv4\/(tcp_mem|tcp_congestion_control)$)/;

async function setSysctl(name: string, path: string, value: string): Promise<void> {
  await writeFile(fileOf(path), `${value}\n`, { flag: "r+" }).catch((error) => {
    if (hasCode(error, "EINVAL", "ENOENT")) throw new Error(`the kernel does not take "${value}" for ${name}`);
    throw new Error(`${name} cannot be set: ${messageOf(error)}`);
  });
}

async function readSysctl(name: string, path: string): Promise<string> {
  const text = await readFile(fileOf(path), "utf8").catch((error) => {
    if (hasCode(error, "ENOENT", "ENOTDIR", "EISDIR")) throw new Error(`the kernel has no sysctl ${name}`);
    throw new Error(`${name} cannot be read, so it could not be restored: ${messageOf(error)}`);
  });
  return text.trim();
}

/** Resolves to what stays as it is until the next boot. */
async function undo(scope: Scope, changes: Changes, { sysctls, modules }: WantedKernel): Promise<string[]> {
  const lasting: string[] = [];
  const paths = Object.keys(sysctls).map(sysctlPath);
  for (const [path, value] of Object.entries(changes.originals).filter(([each]) => !paths.includes(each))) {
    // Its link or its module may have gone.
    const isRestored = await setSysctl(path, path, value).then(
      () => true,
      () => !existsSync(fileOf(path)),
    );
    if (isRestored || (await readSysctl(path, path)) === value) delete changes.originals[path];
    else lasting.push(`the sysctl ${path}`);
  }
  for (const module of changes.modules.filter((each) => !modules.includes(each)).reverse()) {
    const [name = ""] = wordsOf(module);
    await execute(scope, "modprobe", ["--remove", "--", name], { accept: [0, 1] });
    if (isLoaded(name)) lasting.push(`the module ${name}`);
    else changes.modules = changes.modules.filter((each) => each !== module);
  }
  return lasting;
}

/** The kernel would load the module all the same, and only log a parameter that it does not know. */
async function checkParameters(scope: Scope, name: string, parameters: readonly string[]): Promise<void> {
  if (parameters.length === 0) return;
  const { stdout } = await execute(scope, "modinfo", ["--field=parm", "--", name]);
  const known = stdout.split("\n").map((line) => line.split(":")[0]);
  const unknown = parameters.find((each) => !known.includes(each.split("=")[0]?.replaceAll("-", "_")));
  if (unknown) throw new Error(`the module ${name} has no parameter for "${unknown}"`);
}

/** A runnable. */
export async function keepKernel(
  scope: Scope,
  { reports }: LocalNode,
  wanted: WantedKernel,
  directory: string,
): Promise<void> {
  const file = join(directory, "kernel.json");
  const stored = await readIfPresent(file);
  const changes: Changes = stored ? JSON.parse(stored.toString()) : { modules: [], originals: {} };
  const sysctls = Object.entries(wanted.sysctls).map(([name, value]) => ({ name, value, path: sysctlPath(name) }));
  if (!stored && sysctls.length + wanted.modules.length === 0) return scope.done();
  const note = (): Promise<void> => writeAtomically(file, JSON.stringify(changes));
  const lasting = await undo(scope, changes, wanted);
  await note();

  for (const module of wanted.modules.filter((each) => !changes.modules.includes(each))) {
    const [name = "", ...parameters] = wordsOf(module);
    await checkParameters(scope, name, parameters);
    if (isLoaded(name)) {
      if (parameters.length > 0) lasting.push(`the parameters of the module ${name}, which is loaded already,`);
      continue;
    }
    await execute(scope, "modprobe", ["--", name, ...parameters]);
    // One that is built into the kernel has nothing to undo.
    if (isLoaded(name)) changes.modules.push(module);
    await note();
  }
  const shown = new Map<string, string>();
  for (const { name, value, path } of sysctls) {
    const [, module] = Object.entries(MODULE_OF).find(([prefix]) => path.startsWith(prefix)) ?? [];
    if (module && wanted.loads) await execute(scope, "modprobe", [module]);
    changes.originals[path] ??= await readSysctl(name, path);
    await note();
    await setSysctl(name, path, value);
    shown.set(path, await readSysctl(name, path));
  }
  if (lasting.length > 0) reports.addWarning(scope, new Value(`${lasting.join(", ")} cannot change before a reboot`));
  if (sysctls.length === 0) return scope.done();
  scope.healthy();
  await repeat(scope.signal, REASSERT_MS, async () => {
    for (const { name, value, path } of sysctls)
      if ((await readSysctl(name, path)) !== shown.get(path)) await setSysctl(name, path, value);
  });
}
