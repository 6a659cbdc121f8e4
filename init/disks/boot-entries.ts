// The firmware's own list of what to boot.
import { BOOT_LOADER_PATH } from "../../lib/formats/disk-setup.ts";
import type { Machine } from "../machine/machine.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import { partitionDevice } from "../storage/partition-table.ts";

const VARIABLES = "/sys/firmware/efi/efivars";
const LABEL = "Cairn";

async function espGuidOf(scope: Scope, disk: string): Promise<string> {
  const args = ["--probe", "--output=value", "--match-tag=PART_ENTRY_UUID", partitionDevice(`/dev/${disk}`, 1)];
  return (await execute(scope, "blkid", args)).stdout.trim().toLowerCase();
}

/**
 * Makes these disks Cairn's only entries, ahead of all others and in this order. With `isNext` the first is also
 * booted next, which holds even where a BMC or a hypervisor dictates the order.
 */
export async function preferDisks(
  scope: Scope,
  machine: Machine,
  disks: readonly string[],
  isNext: boolean,
): Promise<void> {
  const manage = async (...args: string[]): Promise<string> => (await execute(scope, "efibootmgr", args)).stdout;
  const ownEntries = (listing: string) => [
    ...listing.matchAll(new RegExp(`^Boot([\\dA-F]{4})\\*? +${LABEL}\\t(.*)`, "gm")),
  ];
  await machine.mount({
    source: "efivarfs",
    target: VARIABLES,
    type: "efivarfs",
    flags: ["nosuid", "nodev", "noexec"],
  });
  try {
    const [listing, guids] = [await manage(), await Promise.all(disks.map((disk) => espGuidOf(scope, disk)))];
    const numberFor = (text: string, guid = ""): string | undefined =>
      ownEntries(text).find(([, , path]) => path?.includes(guid))?.[1];
    for (const [, number = "", path] of ownEntries(listing))
      if (!guids.some((guid) => path?.includes(guid))) await manage("--delete-bootnum", `--bootnum=${number}`);
    const loader = `--loader=\\${BOOT_LOADER_PATH.replaceAll("/", "\\")}`;
    for (const [index, disk] of [...disks.entries()].reverse())
      if (!numberFor(listing, guids[index]))
        await manage("--create", `--disk=/dev/${disk}`, "--part=1", `--label=${LABEL}`, loader);
    if (isNext) await manage(`--bootnext=${numberFor(await manage(), guids[0])}`);
  } finally {
    await machine.unmount(VARIABLES);
  }
}
