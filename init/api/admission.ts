import { accessEndMs, OWNER } from "../../lib/cluster/users.ts";
import { sameBytes, toMillis } from "../../lib/formats/protobuf.ts";
import type { Principal } from "../../lib/pki/certificates.ts";
import type { Method } from "../../lib/rpc/method.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { type AccessList, type Directory, Permission, type User } from "../../proto/generated/index.ts";
import { sleep } from "../runtime/clock.ts";
import type { Watchable } from "../runtime/value.ts";
import { type Call, notAForwarder } from "./call.ts";

/** The end of a user's access is polled for and not set on a timer, because the wall clock may step. */
const LOOK_FOR_END_MS = 1000;

/** Who belongs to the cluster, as far as this node knows. */
export interface Roster {
  /** Absent on a node that has never heard from a cluster. Such a node can require only a valid certificate. */
  readonly access?: AccessList | null | undefined;
  readonly directory?: Directory | null | undefined;
  /** Set only on the leader, because no other node has every node's record. */
  readonly isUpNode?: (nodeId: string) => boolean;
}

type Callers = Pick<Call, "caller" | "forwardedBy">;

export function mayForward(directory: Directory | null | undefined, nodeId: string): boolean {
  return directory?.nodes.some(({ id, forwards }) => id === nodeId && forwards) ?? false;
}

/** Throws unless a control-plane node makes the call, in its own name. */
export function requireControlPlane({ caller, forwardedBy }: Callers, directory: Directory | null | undefined): void {
  if (caller.kind === "node" && mayForward(directory, caller.name) && !forwardedBy) return;
  throw new RpcError(Code.PERMISSION_DENIED, "only control-plane nodes may make this call");
}

/**
 * Finds the caller in the access list. Name, role and key must all match, so that reusing a name or a key does not
 * revive an earlier certificate for another role.
 */
function entryFor(caller: Principal, { access }: Roster): User | undefined {
  if (caller.kind !== "user") return undefined;
  return access?.users.find(
    ({ name, role, publicKey }) =>
      name === caller.name && role === caller.role && sameBytes(publicKey, caller.publicKey),
  );
}

function callerFault(caller: Principal, roster: Roster, nowMs: number): string | undefined {
  const { access, isUpNode } = roster;
  if (caller.kind === "stranger" || !access) return undefined;
  const { name } = caller;
  if (caller.kind === "node") {
    if (isUpNode?.(name) === false || access.departedNodes.some(({ id }) => id === name)) {
      return `${name} is no longer a member of the cluster`;
    }
    const cutOff = access.nodeCutoff && caller.expiresMs && caller.expiresMs <= toMillis(access.nodeCutoff);
    return cutOff ? `the certificate of ${name} must be renewed` : undefined;
  }
  if (name === OWNER) {
    const keys = access.ownerPublicKeys;
    const isOwner = keys.length === 0 || keys.some((key) => sameBytes(key, caller.publicKey));
    return isOwner ? undefined : "this is not the owner's key; it may have been replaced";
  }
  const user = entryFor(caller, roster);
  if (!user) return `the access of ${name} has been revoked`;
  return nowMs > accessEndMs(user) ? `the access of ${name} has ended` : undefined;
}

/** Returns the reason why a call may not begin or go on although its certificates are valid, if there is one. */
export function refusalOf(
  { caller, forwardedBy }: Callers,
  { permission }: Pick<Method, "permission">,
  roster: Roster,
  nowMs: number,
): RpcError | undefined {
  if (forwardedBy && !mayForward(roster.directory, forwardedBy)) return notAForwarder(forwardedBy);
  const fault = permission === Permission.PERMISSION_ENROL ? undefined : callerFault(caller, roster, nowMs);
  return fault === undefined ? undefined : new RpcError(Code.UNAUTHENTICATED, fault);
}

/**
 * Calls `refuse` as soon as the call must be refused, at any time while it lasts. If it must be refused already,
 * `refuse` is called before this function returns.
 */
export function guard(call: Call, method: Method, roster: Watchable<Roster>, refuse: (why: RpcError) => void): void {
  const check = (): void => {
    const refusal = refusalOf(call, method, roster.get(), Date.now());
    if (refusal) refuse(refusal);
  };
  const awaitEnd = async (): Promise<never> => {
    for (; ; check()) await sleep(call.signal, LOOK_FOR_END_MS);
  };
  roster.subscribe(call.signal, check);
  check();
  if (entryFor(call.caller, roster.get())?.expires) awaitEnd().catch(() => {});
}
