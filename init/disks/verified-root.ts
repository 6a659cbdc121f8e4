// The dm-verity mapping that the initramfs has made of the running system.
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";

export const ROOT_MAPPING = "cairn-root";

/** Its table, with another device that holds the same system. */
export async function rootTableOn(scope: Scope, device: string): Promise<string> {
  const { stdout } = await execute(scope, "dmsetup", ["table", ROOT_MAPPING]);
  return stdout.trim().replace(/ verity 1 \S+ \S+/, ` verity 1 ${device} ${device}`);
}
