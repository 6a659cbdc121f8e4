import type { Command } from "commander";
import { messageOf } from "../lib/errors.ts";
import { ClusterClient } from "../lib/rpc/cluster-client.ts";
import { Code, ConnectionError, failedWith } from "../lib/rpc/status.ts";
import type { ClusterInfo } from "../proto/generated/index.ts";
import { endpointsOf, rememberControlPlane } from "./addresses.ts";
import { type Context, expiryOf } from "./context-file.ts";
import { loadContext } from "./contexts.ts";
import type { GlobalOptions } from "./program.ts";
import { renewIfDue, unrenewedWarning } from "./renewal.ts";
import { progress } from "./terminal.ts";

/** One command's hold on one cluster. */
export interface Session {
  readonly context: Context;
  readonly client: ClusterClient;
  /** The deadline of each call. */
  readonly timeoutMs: number;
}

const RENEWAL = 'The owner gets a new one with "cairnctl cluster claim"; anyone else needs a new context file.';
const WRONG_CLOCK = `After a long outage nodes renew their certificates as soon as they have a quorum. Otherwise this computer's clock is ahead, or the cluster's is behind: the owner sets that with "cairnctl cluster claim".`;

export function openSession(context: Context, timeoutMs: number, onReached?: (info: ClusterInfo) => void): Session {
  const client = new ClusterClient({
    endpoints: () => endpointsOf(context),
    credentials: context.credentials,
    timeoutMs,
    async onReached(endpoint, info) {
      onReached?.(info);
      // A configuration directory that cannot be written to must not fail the call.
      await rememberControlPlane(context, endpoint, info).catch(() => {});
    },
  });
  return { context, client, timeoutMs };
}

function nextStep(error: unknown, context: Context): string | undefined {
  if (error instanceof ConnectionError) {
    if (/certificate has expired/.test(error.message)) return WRONG_CLOCK;
    if (context.localCluster === undefined) return "Check that the nodes are running and can be reached from here.";
    return `"cairnctl local list" shows which machines have power; "cairnctl local up --name ${context.localCluster}" starts them.`;
  }
  if (failedWith(error, Code.DEADLINE_EXCEEDED)) {
    return 'If this was a change, it may still be made. Try a longer --timeout, or "cairnctl node logs NODE", which needs no quorum.';
  }
  if (!failedWith(error, Code.UNAUTHENTICATED)) return undefined;
  const expiry = expiryOf(context);
  const cause = expiry < new Date() ? `expired at ${expiry.toISOString()}` : "is not accepted";
  return `The certificate of context ${context.name} ${cause}. ${RENEWAL}`;
}

/** Runs work against the cluster that the command line chose, and renews the context's certificate meanwhile. */
export async function withSession<T>(command: Command, work: (session: Session) => Promise<T>): Promise<T> {
  const { context, timeout } = command.optsWithGlobals<GlobalOptions>();
  let renewal: Promise<string | undefined> | undefined;
  const session = openSession(await loadContext(context), timeout, (info) => {
    renewal ??= renewIfDue(session.context, session.client, info);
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
