// A command's connection to its cluster. addresses.ts finds the endpoints, node-access.ts reaches single nodes,
// renewal.ts renews the context's certificate, following.ts follows a rotation, and advice.ts says what to do about a
// call that failed.

import type { Command } from "commander";
import { ClusterClient } from "../../lib/rpc/cluster-client.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import type { ClusterInfo } from "../../proto/generated/index.ts";
import type { Context } from "../contexts/context-file.ts";
import { findContext, loadContext, selectedContextName } from "../contexts/contexts.ts";
import { knownSpeakers, rememberSpeakers } from "../contexts/speakers.ts";
import { formatDuration } from "../output/duration.ts";
import { progress } from "../output/terminal.ts";
import { endpointsOf, rememberControlPlane } from "./addresses.ts";
import { nextStep } from "./advice.ts";
import type { GlobalOptions } from "./global-options.ts";
import { renewIfDue, storeCredentials, unrenewedWarning } from "./renewal.ts";

/** One command's connection to one cluster. */
export interface Session {
  readonly context: Context;
  readonly client: ClusterClient;
  /** The deadline of each call. */
  readonly timeoutMs: number;
}

interface SessionOptions {
  readonly onReached?: (info: ClusterInfo) => void;
  readonly onLongSearch?: (causes: string) => void;
  /** The file that the command line names for the owner key. */
  readonly ownerFile?: string | undefined;
}

export function openSession(opened: Context, timeoutMs: number, options: SessionOptions = {}): Session {
  const { onReached, onLongSearch, ownerFile } = options;
  let context = opened;
  const client = new ClusterClient({
    endpoints: () => endpointsOf(context),
    credentials: context.credentials,
    knownSpeakers: () => knownSpeakers(context),
    timeoutMs,
    onLongSearch,
    async replaceCredentials(endpoint) {
      const credentials = await (await import("./following.ts")).followRotation(context, endpoint, ownerFile);
      if (!credentials) return undefined;
      // A configuration directory that cannot be written to must not fail the call.
      await storeCredentials(context, credentials).catch(() => {});
      context = { ...context, credentials };
      return credentials;
    },
    async onReached(endpoint, info) {
      onReached?.(info);
      await Promise.allSettled([rememberControlPlane(context, endpoint, info), rememberSpeakers(context, info)]);
    },
  });
  return {
    get context() {
      return context;
    },
    client,
    timeoutMs,
  };
}

/**
 * Runs work against the cluster that the command line chose, and renews the context's certificate meanwhile. `quiet` is
 * for work that has the whole screen, and shows by itself that the cluster does not answer.
 */
export async function withSession<T>(
  command: Command,
  work: (session: Session) => Promise<T>,
  { quiet = false } = {},
): Promise<T> {
  const { context, timeout, owner } = command.optsWithGlobals<GlobalOptions & { owner?: string }>();
  let told = quiet;
  let renewal: Promise<string | undefined> | undefined;
  const session = openSession(await loadContext(context), timeout, {
    ownerFile: owner,
    onReached(info) {
      renewal ??= renewIfDue(session.context, session.client, info);
    },
    onLongSearch(causes) {
      if (!told)
        progress(
          `The control plane has not answered yet; still trying (--timeout is ${formatDuration(timeout)}):${causes}`,
        );
      told = true;
    },
  });
  let warning: string | undefined;
  try {
    return await work(session);
  } catch (error) {
    if (failedWith(error, Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED)) warning = unrenewedWarning(session.context);
    const advice = nextStep(error, session.context);
    throw advice ? new Error(`${messageOf(error)}\n${advice}`, { cause: error }) : error;
  } finally {
    if (renewal) warning = await renewal;
    if (warning) progress(warning);
    session.client.close();
  }
}

/** Makes a command's action of a function that takes a session, then the command's operands and its flags. */
export function connected<Args extends unknown[]>(action: (session: Session, ...args: Args) => Promise<void>) {
  return function (this: Command, ...args: Args): Promise<void> {
    return withSession(this, (session) => action(session, ...args));
  };
}

/** The context that the command line chose. After a disaster there may be none. */
export async function contextIfAny(command: Command): Promise<Context | undefined> {
  const name = command.optsWithGlobals<GlobalOptions>().context ?? (await selectedContextName());
  return name === undefined ? undefined : findContext(name);
}
