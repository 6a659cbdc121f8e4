// Local clusters for tests. Importing this file gives the test process, and every command that it runs, XDG state and
// configuration directories of their own. The cache stays shared.
import { spawn } from "node:child_process";
import { mkdtempSync } from "node:fs";
import { connect, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { stripVTControlCharacters } from "node:util";
import { type BuildOptions, buildImage, buildRoot } from "../../image/build.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { type DriverName, LocalCluster } from "../../local/cluster.ts";

/** The test process's own directory, for any scratch file. It is removed after the process has ended. */
export const scratch = mkdtempSync(join(tmpdir(), "cairn-test-"));
process.env.XDG_STATE_HOME = join(scratch, "state");
process.env.XDG_CONFIG_HOME = join(scratch, "config");
process.env.KUBECONFIG = join(scratch, "kubeconfig");

// However this process ends, SIGKILL included, the pipe closes. A daemon whose directory is gone stops its machines.
const janitor = spawn("sh", ["-c", 'cat; rm -rf "$0" || { sleep 10; rm -rf "$0"; }', scratch], {
  detached: true,
  stdio: ["pipe", "ignore", "ignore"],
});
janitor.unref();
(janitor.stdin as Socket).unref();

/** Deadlines for a boot or anything like it, on a busy host. */
export const PATIENCE_MS = { sandbox: 90_000, qemu: 300_000 };

/** A test, or anything else that cleans up after itself, latest first. */
export interface Owner {
  teardown(action: () => unknown): void;
}

export interface TestClusterOptions extends Pick<BuildOptions, "alternatives" | "ownPrograms" | "signer"> {
  driver?: DriverName;
  name?: string;
  /** The path of a bundle to run as PID 1; dist/init by default. */
  init?: string;
  version?: string;
  /** Programs to leave out of the image. */
  without?: readonly string[];
}

/**
 * An offline cluster without machines, by default of sandboxes. It is taken down when `t` ends.
 * Its QEMU machines boot sooner for having no TPM; `addMachine({ tpm: true })` gives one. With a signer, they have
 * Secure Boot.
 */
export async function testCluster(t: Owner, options: TestClusterOptions = {}): Promise<LocalCluster> {
  const { driver = "sandbox", name = `test-${crypto.randomUUID().slice(0, 8)}`, init, version, without } = options;
  const { alternatives, ownPrograms, signer } = options;
  const build = {
    init,
    version,
    without,
    alternatives,
    ownPrograms,
    signer,
    onProgress: (message: string) => console.error(`# ${message}`),
  };
  const source = driver === "qemu" ? { image: (await buildImage(build)).raw } : { root: await buildRoot(build) };
  t.teardown(() => LocalCluster.remove(name));
  return LocalCluster.create({ name, driver, offline: true, tpm: false, secureBoot: signer !== undefined, ...source });
}

/** For clusters that a test makes through cairnctl: takes down all there are when `t` ends. */
export function downAllAfter(t: Owner): void {
  t.teardown(async () => {
    for (const name of await LocalCluster.list()) await LocalCluster.remove(name);
  });
}

/** A machine's console without escape sequences and carriage returns. */
export async function consoleText(cluster: LocalCluster, machine: string): Promise<string> {
  return stripVTControlCharacters(await cluster.console(machine)).replaceAll("\r", "");
}

export async function consoleTails(cluster: LocalCluster): Promise<string> {
  let report = "";
  for (const { name, power } of await cluster.machines()) {
    const tail = (await consoleText(cluster, name)).trimEnd().split("\n").slice(-40).join("\n");
    report += `\n--- console of ${name} (${power}) ---\n${tail}`;
  }
  return report;
}

export interface WaitOptions {
  /** Sets the default deadline, and has its consoles shown on failure. */
  cluster?: LocalCluster;
  ms?: number;
}

/**
 * Repeats `check` until it gives a truthy value, and returns that. A check that throws is repeated too. Past the
 * deadline, even if a check hangs, it throws what it waited for, the last error and the tails of the consoles.
 */
export async function waitFor<T>(
  what: string,
  check: () => T | Promise<T>,
  { cluster, ms = PATIENCE_MS[cluster?.driver ?? "sandbox"] }: WaitOptions = {},
): Promise<NonNullable<Exclude<T, false>>> {
  let timer: NodeJS.Timeout | undefined;
  let late = false;
  const deadline = new Promise<undefined>((resolve) => {
    timer = setTimeout(() => {
      late = true;
      resolve(undefined);
    }, ms);
  });
  let lastError = "";
  for (let pause = 20; !late; pause = Math.min(pause * 1.5, 250)) {
    try {
      const result = await Promise.race([check(), deadline]);
      if (result) {
        clearTimeout(timer);
        return result as NonNullable<Exclude<T, false>>;
      }
    } catch (error) {
      lastError = `; the last error was: ${messageOf(error)}`;
    }
    await sleep(pause);
  }
  const tails = cluster ? await consoleTails(cluster).catch((error) => `\n${messageOf(error)}`) : "";
  throw new Error(`gave up after ${ms / 1000} s waiting for ${what}${lastError}${tails}`);
}

/** Waits for text on a console and gives the match. To look only at what comes next, pass `consoleText().length` as `from`. */
export function waitForConsole(
  cluster: LocalCluster,
  machine: string,
  pattern: RegExp,
  { from = 0, ms }: { from?: number; ms?: number } = {},
): Promise<RegExpMatchArray> {
  const look = async () => (await consoleText(cluster, machine)).slice(from).match(pattern);
  return waitFor(`${pattern} on the console of ${machine}`, look, { cluster, ms });
}

export async function waitForPowerOff(cluster: LocalCluster, machine: string, ms?: number): Promise<void> {
  await waitFor(`${machine} to power off`, async () => (await cluster.machine(machine)).power === "off", {
    cluster,
    ms,
  });
}

/** Connects to a machine's loopback endpoint. */
export function dial(endpoint: string): Socket {
  const [host, port] = endpoint.split(":");
  return connect({ host, port: Number(port) });
}
