// The parts of an agent: a child program of init that follows the API, because its work grows with the cluster.
// agent-runner.ts is init's side.
import { readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { Endpoint } from "cairn-os/plugin/network";
import { messageOf } from "cairn-os/plugin/text";
import type { JobHealth } from "./agent-report.ts";
import { KubernetesClient } from "./client.ts";
import type { Identity } from "./credentials.ts";

const RETRY_MS = 500;

/** How an agent reaches the API. */
export interface ApiAccess {
  readonly server: Endpoint;
  readonly caFile: string;
  /** A certificate and its key. Both files are read for each call, so they may be renewed. */
  readonly identityFile: string;
}

export async function readIdentity(file: string): Promise<Identity> {
  const both = await readFile(file, "utf8");
  return { certificate: both, key: both };
}

export async function connect({ server, caFile, identityFile }: ApiAccess): Promise<KubernetesClient> {
  const ca = (): Promise<string> => readFile(caFile, "utf8");
  return new KubernetesClient({ servers: () => [server], ca, identity: () => readIdentity(identityFile) });
}

/**
 * Returns a function that asks for `work` to be done. Requests that come meanwhile are merged into one, and work that
 * fails is repeated.
 */
export function onRequest(
  health: JobHealth,
  { job, pauseMs }: { readonly job: string; readonly pauseMs: number },
  work: () => Promise<void>,
): () => void {
  let [isWanted, isBusy] = [false, false];
  const run = async (): Promise<void> => {
    for (isBusy = true; isWanted; await sleep(pauseMs)) {
      isWanted = false;
      try {
        await work();
        health.succeeded(job);
      } catch (error) {
        isWanted = true;
        health.failed(job, error);
        await sleep(RETRY_MS);
      }
    }
    isBusy = false;
  };
  return () => {
    isWanted = true;
    if (!isBusy) void run();
  };
}

/** Runs an agent's `main` with the settings in its one argument. */
export function runAgentMain<Settings>(main: (settings: Settings) => Promise<unknown>): void {
  main(JSON.parse(process.argv[2] ?? "")).catch((error) => {
    console.error(messageOf(error));
    process.exit(1);
  });
}
