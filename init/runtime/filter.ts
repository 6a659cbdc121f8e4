import { spawn } from "node:child_process";
import { once } from "node:events";
import { pipeline } from "node:stream/promises";
import type { Scope } from "./scope.ts";

export type Bytes = AsyncIterable<Uint8Array>;

const MAX_QUOTE = 600;

export interface FilterOptions {
  /** Asks the program to finish, with SIGTERM. */
  readonly until?: AbortSignal;
  /** Is given the start of its standard error, once it has succeeded. */
  onEnd?(said: string): void;
}

/** Yields a program's output while it reads `input`. Throws if the input does or the program fails, and then ends both. */
export async function* filter(
  scope: Scope,
  command: string,
  args: readonly string[],
  input?: Bytes,
  { until, onEnd }: FilterOptions = {},
): Bytes {
  scope.signal.throwIfAborted();
  const child = scope.launch(() => spawn(command, args, { env: { PATH: "/usr/sbin:/usr/bin" } }));
  const exited = once(child, "close");
  if (child.pid === undefined) return void (await exited);
  const kill = (): void => void child.kill("SIGKILL");
  const disown = scope.own({ pid: child.pid, exited, kill });
  until?.addEventListener("abort", () => child.kill("SIGTERM"), { once: true });
  let said = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => (said = (said + text).slice(0, MAX_QUOTE)));
  let inputFailure: unknown;
  async function* fed(): Bytes {
    try {
      if (input) yield* input;
    } catch (error) {
      inputFailure = error;
      kill();
    }
  }
  // A program that stops reading says why by itself.
  const feeding = pipeline(fed(), child.stdin).catch(() => {});
  try {
    yield* child.stdout;
    const [code] = await exited;
    if (code === 0) await feeding;
    if (inputFailure) throw inputFailure;
    if (code !== 0) throw new Error(said.trim().replaceAll("\n", "; ") || `${command} was killed`);
    onEnd?.(said);
  } finally {
    kill();
    child.stdout.destroy();
    await exited.finally(disown);
  }
}
