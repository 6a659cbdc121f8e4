// Logs each call that may change something, with its caller and its outcome. Requests are left out, for their secrets.
import type { Method } from "../../lib/rpc/method.ts";
import { Code } from "../../lib/rpc/status.ts";
import { ManagementRpc, Permission } from "../../proto/generated/index.ts";
import type { LogTree } from "../runtime/log-tree.ts";
import type { Call } from "./call.ts";
import { UNRECORDED_PERMISSIONS } from "./call-events.ts";

const LOG_NAME = "api.calls";

export type CallLogger = (method: Method, call: Pick<Call, "caller" | "forwardedBy">, code: number) => void;

/** A stranger's failed call is not logged, because anyone could fill the log with those. */
export function callLogger(logs: LogTree): CallLogger {
  return ({ path, permission }, { caller, forwardedBy }, code) => {
    const isClaim = permission === Permission.PERMISSION_ENROL && path === ManagementRpc.claimCluster.path;
    if ((UNRECORDED_PERMISSIONS.includes(permission) && !isClaim) || (caller.kind === "stranger" && code !== 0)) return;
    const name = caller.kind === "stranger" ? "the owner's key" : caller.name;
    const outcome = Object.entries(Code).find(([, each]) => each === code)?.[0] ?? (code === 0 ? "OK" : `${code}`);
    const fields = { caller: name, method: path.slice(1), outcome, ...(forwardedBy && { through: forwardedBy }) };
    logs.append(LOG_NAME, { level: "info", message: `${name} called ${fields.method}: ${outcome}`, fields });
  };
}
