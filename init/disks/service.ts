// Changes of whole disks. `choice.ts` finds the disk that a selector means, `erasing.ts` makes one blank, and
// `new-system-disk.ts` and `boot-entries.ts` make one that boots. `mirror/` keeps two of those alike.
import { Code, RpcError } from "../../lib/rpc/status.ts";
import type { Disk, NodeDisksRpc } from "../../proto/generated/index.ts";
import type { Handlers } from "../api/call.ts";
import type { Machine } from "../machine/machine.ts";
import { listDisks } from "../observability/disk-list.ts";
import { Mutex } from "../runtime/mutex.ts";
import type { Scope } from "../runtime/scope.ts";

export interface DiskService {
  readonly machine: Machine;
  /** Undefined unless the node runs on a mirror. */
  rebuild(): ((disk: Disk, dryRun: boolean) => Promise<void>) | undefined;
}

export function diskService(scope: Scope, { machine, rebuild }: DiskService): Handlers<typeof NodeDisksRpc> {
  const changes = new Mutex();
  const withDisk = (selector: string, work: (disk: Disk) => Promise<Disk>): Promise<Disk> =>
    changes.run(async () => {
      const [disk] = (await import("./choice.ts")).chooseDisks(await listDisks(scope, machine), selector);
      return work(disk as Disk);
    });
  return {
    wipeDisk: ({ disk: selector, dryRun }) =>
      withDisk(selector, async (disk) => {
        if (disk.boot)
          throw new RpcError(Code.FAILED_PRECONDITION, `${disk.path} is what the machine has started from`);
        const { checkUnused, eraseDisk } = await import("./erasing.ts");
        await (dryRun ? checkUnused(disk) : eraseDisk(scope, disk));
        return (await listDisks(scope, machine)).find(({ name }) => name === disk.name) ?? disk;
      }),
    async rebuildMirror({ disk: selector, dryRun }) {
      const onto = rebuild();
      if (!onto)
        throw new RpcError(
          Code.FAILED_PRECONDITION,
          "the node was not installed on two disks, or its storage is not open",
        );
      return withDisk(selector, (disk) => onto(disk, dryRun).then(() => disk));
    },
  };
}
