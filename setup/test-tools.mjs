import { homedir } from "node:os";
import { isAbsolute, join } from "node:path";

/**
 * Programs that only the tests use, and their packages. Debian's are unpacked rather than installed, which would
 * start a registry on the host and replace its busybox.
 */
export const TEST_TOOLS = {
  prometheus: { debian: "prometheus" },
  curl: { conda: "curl" },
  jq: { conda: "jq" },
  grpcurl: { conda: "grpcurl" },
  kubectl: { conda: "kubernetes-client=1.34" },
  coredns: { conda: "coredns" },
  weed: { conda: "seaweedfs" },
  helm: { conda: "kubernetes-helm" },
  "otel-tui": { conda: "otel-tui" },
  busybox: { debian: "busybox-static" },
  "docker-registry": { debian: "docker-registry" },
};

/** Set-up runs before TypeScript can, so this repeats the rule of lib/files/user-directories.ts. */
export function toolsDirectory() {
  const base = process.env.XDG_CACHE_HOME;
  return join(base && isAbsolute(base) ? base : join(homedir(), ".cache"), "cairn", "tools");
}

/** Where `node setup/install.mjs test` puts one of them. */
export const testTool = (name) => join(toolsDirectory(), name, "bin", name);
