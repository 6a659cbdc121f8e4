// What Kubernetes' own programs have in common: their flags, kubeconfig, health checks and log format.
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import type { SecureContext } from "node:tls";
import { type Daemon, type LogLine, nextChange, runDaemon, type Scope, Value } from "cairn-os/plugin";
import { StatusError } from "./client.ts";

const KLOG = /^([IWEF])\d{4} [\d:.]+ +\d+ ([^\]]+)\] (.*)$/;
const LEVELS = { I: "info", W: "warn", E: "error", F: "error" } as const;
/** A program that has printed nothing yet is probed only this often. */
const WHILE_SILENT_MS = 5000;

export function flags(values: Readonly<Record<string, string | number | boolean>>): string[] {
  return Object.entries(values).map(([name, value]) => `--${name}=${value}`);
}

/**
 * The kubeconfig names its files rather than embedding them, because clients reread a certificate that is in a file.
 */
export function programKubeconfig(server: string, caFile: string, identityFile: string): string {
  return JSON.stringify({
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "cairn", cluster: { server, "certificate-authority": caFile } }],
    users: [{ name: "cairn", user: { "client-certificate": identityFile, "client-key": identityFile } }],
    contexts: [{ name: "cairn", context: { cluster: "cairn", user: "cairn" } }],
    "current-context": "cairn",
  });
}

export function parseKlogLine(line: string): { level: "info" | "warn" | "error"; message: string } {
  const [, letter = "I", , message = line] = KLOG.exec(line) ?? [];
  return { level: LEVELS[letter as keyof typeof LEVELS], message };
}

/** The body of a program's answer, unless that is a failure. HTTPS needs a `secureContext`. */
export async function readEndpoint(signal: AbortSignal, url: string, secureContext?: SecureContext): Promise<string> {
  const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
    const options = { signal, secureContext, agent: false };
    (secureContext ? https : http).get(url, options, resolve).on("error", reject);
  });
  const body = await text(response);
  if (response.statusCode !== 200) throw new StatusError(response.statusCode ?? 0, body);
  return body;
}

/** Throws unless a program's health endpoint says that all is well. */
export async function checkHealth(signal: AbortSignal, url: string, secureContext?: SecureContext): Promise<void> {
  await readEndpoint(signal, url, secureContext);
}

/**
 * Runs one of the programs. Several only warn of a mistyped field in their configuration and go on without it, which
 * here is a failure. Each prints a line before it listens, so the probes wait for that.
 */
export function runProgram(scope: Scope, daemon: Omit<Daemon, "parse">): Promise<never> {
  const hasPrinted = new Value(false);
  const probe = async (signal: AbortSignal): Promise<unknown> => {
    if (!hasPrinted.get()) await nextChange(signal, [hasPrinted], WHILE_SILENT_MS);
    return daemon.probe(signal);
  };
  return new Promise((_resolve, reject) => {
    const parse = (text: string): LogLine => {
      hasPrinted.set(true);
      const line = parseKlogLine(text);
      if (/lenient decod/.test(line.message)) reject(new Error(`${daemon.command}: ${line.message}`));
      return line;
    };
    runDaemon(scope, { ...daemon, parse, probe }).catch(reject);
  });
}
