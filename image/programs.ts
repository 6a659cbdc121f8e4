import { spawn } from "node:child_process";
import { basename, join } from "node:path";
import { hasCode } from "../lib/text/errors.ts";

/** What every step of a build is given. */
export interface Job {
  onProgress(message: string): void;
  signal?: AbortSignal | undefined;
}

export interface RunOptions {
  signal?: AbortSignal | undefined;
  cwd?: string;
  env?: Record<string, string>;
  input?: string | Uint8Array;
  /** An open file to pass as descriptor 3. */
  descriptor?: number;
}

/** Runs a program of the build host to its end and returns what it printed. */
export async function run(program: string, args: readonly string[], options: RunOptions = {}): Promise<string> {
  return (await runForBytes(program, args, options)).toString();
}

export function runForBytes(program: string, args: readonly string[], options: RunOptions): Promise<Buffer> {
  const { signal, cwd, env, input, descriptor } = options;
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const child = spawn(program, args, {
      cwd,
      signal,
      // Debian leaves the sbin directories out of an ordinary user's PATH.
      env: { ...process.env, PATH: `${process.env.PATH}:/usr/sbin:/sbin`, LC_ALL: "C", TZ: "UTC", ...env },
      stdio: ["pipe", "pipe", "pipe", descriptor ?? "ignore"],
    });
    const output: Buffer[] = [];
    const errors: Buffer[] = [];
    child.stdout?.on("data", (chunk) => output.push(chunk));
    child.stderr?.on("data", (chunk) => errors.push(chunk));
    // A program that exits without reading its input is judged by its exit status.
    child.stdin?.on("error", () => {}).end(input);
    child.on("error", (error) => {
      if (signal?.aborted) return;
      reject(
        hasCode(error, "ENOENT") ? new Error(`${program} is not installed. Run: node setup/install.mjs start`) : error,
      );
    });
    child.on("close", (status, killer) => {
      if (signal?.aborted) return reject(signal.reason);
      if (status === 0) return resolve(Buffer.concat(output));
      const said = Buffer.concat(errors.length > 0 ? errors : output).toString();
      const tail = said.trim().split("\n").slice(-12).join("\n");
      reject(new Error(`${basename(program)} failed (${killer ?? `exit status ${status}`}):\n${tail}`));
    });
  });
}

export const LIBRARY_DIRECTORY = "/usr/lib/x86_64-linux-gnu";

/** Runs a program with the C library of an unpacked tree: the locked version, and no need for chroot or root. */
export function runFrom(tree: string, program: string, args: readonly string[], options?: RunOptions): Promise<string> {
  const libraries = join(tree, LIBRARY_DIRECTORY);
  const loader = join(libraries, "ld-linux-x86-64.so.2");
  const loading = ["--inhibit-cache", "--library-path", libraries, "--argv0", basename(program)];
  return run(loader, [...loading, join(tree, program), ...args], options);
}
