import { createInterface } from "node:readline/promises";
import { printable } from "../lib/text.ts";

/** The command line itself is wrong: exit status 2. Any other error is a failure: exit status 1. */
export class UsageError extends Error {}

/** Reports a step of long work on standard error, as a plain line. */
export function progress(message: string): void {
  process.stderr.write(`${message.split("\n").map(printable).join("\n")}\n`);
}

/** Asks before something is destroyed, and throws unless the answer or `--yes` allows it. */
export async function confirm(question: string, yes: boolean | undefined): Promise<void> {
  if (yes) return;
  if (!process.stdin.isTTY) throw new Error(`${question} There is no terminal to ask on: pass --yes to go ahead.`);
  const prompt = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new Promise<string>((resolve) => prompt.once("close", () => resolve("")));
  const answer = await Promise.race([prompt.question(`${printable(question)} [y/N] `).catch(() => ""), closed]);
  prompt.close();
  if (!/^y(es)?$/i.test(answer.trim())) throw new Error("Cancelled; nothing was changed.");
}

/** Turns Ctrl-C into cancellation, so that the work can clean up. Under npm one key press arrives twice. */
export async function interruptibly<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const controller = new AbortController();
  const interrupt = (): void => controller.abort(new Error("Interrupted before the work was finished."));
  const signals = ["SIGINT", "SIGTERM", "SIGHUP"];
  for (const signal of signals) process.on(signal, interrupt);
  try {
    return await work(controller.signal);
  } catch (error) {
    throw controller.signal.aborted ? controller.signal.reason : error;
  } finally {
    for (const signal of signals) process.off(signal, interrupt);
  }
}
