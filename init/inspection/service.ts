// Answers what one would log in to see, by running the usual programs. Each part is loaded at its first call.
import type { NodeInspectionRpc } from "../../proto/generated/index.ts";
import type { Handlers } from "../api/call.ts";
import type { Scope } from "../runtime/scope.ts";

const network = () => import("./network.ts");
const system = () => import("./system.ts");

export function inspectionService(scope: Scope, sandbox: boolean): Handlers<typeof NodeInspectionRpc> {
  const captures = new Set<unknown>();
  return {
    getLinks: async () => ({ links: await (await network()).listLinks(scope, sandbox) }),
    getRoutes: async () => ({ routes: await (await network()).listRoutes(scope) }),
    getSockets: async () => ({ sockets: await (await network()).listSockets(scope) }),
    getMounts: async () => ({ mounts: await (await system()).listMounts(scope) }),
    getProcesses: async () => ({ processes: await (await system()).listProcesses(scope) }),
    async *capture(request, { signal }) {
      yield* (await import("./capture.ts")).capture(scope, request, signal, captures);
    },
  };
}
