import type { Principal } from "../../lib/certificates.ts";
import type { Method } from "../../lib/rpc/method.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { ADMIN } from "../../lib/users.ts";
import { Permission } from "../../proto/generated/index.ts";

const VIEWER = [Permission.PERMISSION_MEMBER, Permission.PERMISSION_READ];
/**
 * Nothing here may lead to more. Admitting nodes or giving roles would: a machine with the consensus role holds the
 * CA's key. So would the configuration and updates, which decide what code runs.
 */
const OPERATOR = [...VIEWER, Permission.PERMISSION_READ_LOGS, Permission.PERMISSION_POWER, Permission.PERMISSION_LABEL];
const NODE = [Permission.PERMISSION_MEMBER, Permission.PERMISSION_NODE];

/** A new permission is the admin's alone until it is listed above. */
function holds(caller: Exclude<Principal, { kind: "stranger" }>, permission: Permission): boolean {
  if (caller.kind === "node") return NODE.includes(permission);
  if (caller.role === "viewer") return VIEWER.includes(permission);
  if (caller.role === "operator") return OPERATOR.includes(permission);
  return caller.role === ADMIN && ![Permission.PERMISSION_NODE, Permission.PERMISSION_UNSPECIFIED].includes(permission);
}

/** Throws unless the caller has the permission that the method declares. */
export function authorize(caller: Principal, { path, permission }: Pick<Method, "path" | "permission">): void {
  if (permission === Permission.PERMISSION_ENROL) return;
  if (caller.kind === "stranger") {
    throw new RpcError(Code.UNAUTHENTICATED, "this call needs a valid client certificate from the cluster's CA");
  }
  if (holds(caller, permission)) return;
  const who = `${caller.kind === "user" ? caller.role : caller.kind} ${caller.name}`;
  const message = `${path} needs ${Permission[permission]}, which the ${who} does not have`;
  throw new RpcError(Code.PERMISSION_DENIED, message);
}

/** Throws, naming them, if any methods declare no permission. */
export function checkDeclarations(methods: readonly Method[]): void {
  const bare = methods.filter(({ permission }) => permission === Permission.PERMISSION_UNSPECIFIED);
  if (bare.length > 0) throw new Error(`no permission is declared for ${bare.map(({ path }) => path).join(", ")}`);
}
