// Gives a volume to a pod, and takes it back. There is no staging: ext4 shares one superblock among all mounts.
import { mkdir, rm, rmdir, stat, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { execute } from "cairn-os/plugin";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import { messageOf } from "cairn-os/plugin/text";
import type { Copies, Copy } from "./copies.ts";
import { isMounted } from "./devices.ts";
import { REPAIRED } from "./images.ts";

export interface Publication {
  readonly target: string;
  readonly block: boolean;
  readonly readOnly: boolean;
  readonly flags: readonly string[];
}

const UNORDERED = /(^|,)(data=writeback|nobarrier|barrier=0|noload|norecovery)(,|$)/;

function refusal({ record, transfer }: Copy, { block, flags }: Publication): string | undefined {
  if (record.heldFor) return `the volume is moving to ${record.heldFor}`;
  if (record.incoming || !record.whole || transfer === "filled") return "the volume is still being filled";
  if (flags.some((flag) => UNORDERED.test(flag))) {
    return "a mount option turns off ext4's ordering of writes, so a power cut could show what the disk held before";
  }
  return block === record.block ? undefined : `it is a ${record.block ? "block" : "file system"} volume`;
}

/** Repairs what needs no decision. A sandbox may lack the right to grow a mounted file system, so it grows one here. */
async function check({ scope }: Copies, copy: Copy, source: string, sandbox: boolean): Promise<void> {
  const grows = sandbox && copy.record.grown;
  await execute(scope, "e2fsck", [grows ? "-pf" : "-p", source], { accept: REPAIRED });
  if (grows) await execute(scope, "resize2fs", [source]);
}

export function publish(copies: Copies, copy: Copy, wanted: Publication, sandbox: boolean): Promise<void> {
  const { scope, devices } = copies;
  const { target, block, readOnly, flags } = wanted;
  return copy.mutex.run(async () => {
    if (await isMounted(target)) return;
    const reason = refusal(copies.get(copy.id), wanted);
    if (reason) throw new RpcError(Code.FAILED_PRECONDITION, reason);
    const image = copies.imageOf(copy);
    const isUnused = !block && (await copies.settle(copy));
    const source = await devices.attach(image);
    copy.usedBytes = undefined;
    if (isUnused) await check(copies, copy, source, sandbox);
    await mkdir(block ? dirname(target) : target, { recursive: true });
    if (block) await writeFile(target, "");
    const kind = block ? ["--bind"] : ["--types=ext4", `--options=${["nodev", ...flags].join(",")}`];
    await execute(scope, "mount", [...kind, source, target]);
    if (!readOnly || block) return;
    await execute(scope, "mount", ["--options=remount,bind,ro", target]).catch(async (error) => {
      await execute(scope, "umount", [target]);
      throw error;
    });
  });
}

/** Only the empty mount point is removed, never a file in it. */
export async function unpublish(copies: Copies, copy: Copy | undefined, target: string): Promise<void> {
  const unmount = async (): Promise<void> => {
    if (await isMounted(target)) await execute(copies.scope, "umount", [target]);
    const point = await stat(target).catch(() => undefined);
    if (point) await (point.isDirectory() ? rmdir(target) : rm(target));
    if (copy) await copies.settle(copy);
  };
  await (copy ? copy.mutex.run(unmount) : unmount());
}

/** Grows a mounted volume into the space that has been reserved for it, and returns its size. */
export function expand(copies: Copies, copy: Copy, sandbox: boolean): Promise<number> {
  return copy.mutex.run(async () => {
    if (copy.transfer) throw new RpcError(Code.UNAVAILABLE, `it is being ${copy.transfer}`);
    const image = copies.imageOf(copy);
    const device = await copies.devices.find(image);
    if (!device) throw new RpcError(Code.UNAVAILABLE, "the volume is not mounted");
    await copies.devices.resize(image);
    if (!copy.record.block) {
      await execute(copies.scope, "resize2fs", [`/dev/${device.name}`]).catch((error) => {
        const advice = sandbox ? "; in a sandbox it grows when its pod next starts" : "";
        // The kubelet tries again only after a status that is not final.
        throw new RpcError(Code.UNAVAILABLE, messageOf(error) + advice);
      });
    }
    await copies.update(copy, { grown: false });
    return copy.record.sizeBytes;
  });
}
