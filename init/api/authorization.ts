import type { Principal } from "../../lib/certificates.ts";
import type { Method } from "../../lib/rpc/method.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { Permission } from "../../proto/generated/index.ts";

export const ADMIN = "admin";

const NODE_PERMISSIONS: readonly Permission[] = [Permission.PERMISSION_MEMBER, Permission.PERMISSION_NODE];
const ADMIN_PERMISSIONS: readonly Permission[] = [
  Permission.PERMISSION_MEMBER,
  Permission.PERMISSION_READ,
  Permission.PERMISSION_READ_LOGS,
  Permission.PERMISSION_POWER,
  Permission.PERMISSION_ASSIGN,
  Permission.PERMISSION_LABEL,
  Permission.PERMISSION_ADMIT,
  Permission.PERMISSION_CONFIGURE,
  Permission.PERMISSION_UPDATE,
];

/** Throws unless the caller has the permission that the method declares. */
export function authorize(caller: Principal, { path, permission }: Method): void {
  if (permission === Permission.PERMISSION_ENROL) return;
  if (caller.kind === "stranger") {
    throw new RpcError(Code.UNAUTHENTICATED, "this call needs a valid client certificate from the cluster's CA");
  }
  const held = caller.kind === "node" ? NODE_PERMISSIONS : caller.role === ADMIN ? ADMIN_PERMISSIONS : [];
  if (held.includes(permission)) return;
  const message = `${path} needs ${Permission[permission]}, which the ${caller.kind} ${caller.name} does not have`;
  throw new RpcError(Code.PERMISSION_DENIED, message);
}

/** Throws, naming them, if any methods declare no permission. */
export function checkDeclarations(methods: readonly Method[]): void {
  const bare = methods.filter(({ permission }) => permission === Permission.PERMISSION_UNSPECIFIED);
  if (bare.length > 0) throw new Error(`no permission is declared for ${bare.map(({ path }) => path).join(", ")}`);
}
