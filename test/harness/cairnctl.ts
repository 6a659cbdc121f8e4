import { type ChildProcess, spawn } from "node:child_process";
import { projectPath } from "../../image/project.ts";

export interface Outcome {
  /** The exit status, or the signal that ended it. */
  code: number | string;
  stdout: string;
  stderr: string;
}

/** A command that is still running. `stdout` and `stderr` grow as it prints. */
export interface Running extends Omit<Outcome, "code"> {
  child: ChildProcess;
  ended: Promise<Outcome>;
}

export const CAIRNCTL = projectPath("cli/cairnctl.mjs");

/** Starts a program in a process group of its own, as a shell would. */
export function startProgram(program: string, args: string[], env: NodeJS.ProcessEnv = {}): Running {
  const options = { cwd: projectPath(), env: { ...process.env, ...env }, detached: true };
  const child = spawn(program, args, { ...options, stdio: ["ignore", "pipe", "pipe"] });
  const ended = new Promise<Outcome>((resolve, reject) => {
    child.on("error", reject);
    child.on("close", (code, signal) =>
      resolve({ code: signal ?? code, stdout: running.stdout, stderr: running.stderr }),
    );
  });
  const running = { child, ended, stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"])
    child[name].setEncoding("utf8").on("data", (text) => (running[name] += text));
  return running;
}

/** Starts the built CLI, for a command that runs until it is stopped. */
export function startCairnctl(args: string[], env?: NodeJS.ProcessEnv): Running {
  return startProgram(process.execPath, [CAIRNCTL, ...args], env);
}

/** Runs the built CLI to its end, whatever its exit status. */
export function cairnctl(...args: string[]): Promise<Outcome> {
  return startCairnctl(args).ended;
}

/** The standard output of a command that must succeed. */
export async function outputOf(command: Promise<Outcome>): Promise<string> {
  const { code, stdout, stderr } = await command;
  if (code !== 0) throw new Error(`the command ended with ${code}:\n${stderr}${stdout}`);
  return stdout;
}
