import type { Command } from "commander";
import { messageOf } from "../lib/errors.ts";
import { ClusterClient } from "../lib/rpc/cluster-client.ts";
import { Code, ConnectionError, failedWith } from "../lib/rpc/status.ts";
import { endpointsOf, rememberControlPlane } from "./addresses.ts";
import { type Context, expiryOf } from "./context-file.ts";
import { loadContext } from "./contexts.ts";
import type { GlobalOptions } from "./program.ts";

/** One command's hold on one cluster. */
export interface Session {
  readonly context: Context;
  readonly client: ClusterClient;
  /** The deadline of each call. */
  readonly timeoutMs: number;
}

const RENEWAL = 'The owner gets a new one with "cairnctl cluster claim"; anyone else needs a new context file.';

export function openSession(context: Context, timeoutMs: number): Session {
  const client = new ClusterClient({
    endpoints: () => endpointsOf(context),
    credentials: context.credentials,
    timeoutMs,
    // A configuration directory that cannot be written to must not fail the call.
    onReached: (endpoint, info) => rememberControlPlane(context, endpoint, info).catch(() => {}),
  });
  return { context, client, timeoutMs };
}

function nextStep(error: unknown, context: Context): string | undefined {
  if (error instanceof ConnectionError) {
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

/** Runs work against the cluster that the command line chose. */
export async function withSession<T>(command: Command, work: (session: Session) => Promise<T>): Promise<T> {
  const { context, timeout } = command.optsWithGlobals<GlobalOptions>();
  const session = openSession(await loadContext(context), timeout);
  try {
    return await work(session);
  } catch (error) {
    const advice = nextStep(error, session.context);
    throw advice ? new Error(`${messageOf(error)}\n${advice}`, { cause: error }) : error;
  } finally {
    session.client.close();
  }
}

/** Makes a command's action of a function that takes a session, then the command's operands and its flags. */
export function connected<Args extends unknown[]>(action: (session: Session, ...args: Args) => Promise<void>) {
  return function (this: Command, ...args: Args): Promise<void> {
    return withSession(this, (session) => action(session, ...args));
  };
}
