// Keeps a mirror whole while the node runs. The kernel mirrors the data partitions, and `system-copy.ts` the rest. This
// file lets go of a disk that fails, and takes one that returns or replaces it.
import { existsSync } from "node:fs";
import { holdsData } from "../../../lib/disks/content.ts";
import { MIRRORED_BIT, SLOT_A } from "../../../lib/formats/disk-layout.ts";
import { BOOT_LOADER_PATH } from "../../../lib/formats/disk-setup.ts";
import type { SlotName } from "../../../lib/formats/slot-entries.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import type { Disk } from "../../../proto/generated/index.ts";
import { readAttribute } from "../../machine/devices.ts";
import type { Machine } from "../../machine/machine.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Scope } from "../../runtime/scope.ts";
import { Notifier, nextChange, Value } from "../../runtime/value.ts";
import type { Disk as NodeDisk } from "../../storage/disk.ts";
import {
  ARRAY_DEVICE,
  examine,
  findPartner,
  mdadm,
  memberBytes,
  memberDevice,
  readMembers,
  rebuiltPercent,
} from "../../storage/mirror/array.ts";
import { canBoot, espOf, wholeDisks } from "../../storage/mirror/assembly.ts";
import { roomForData, slotDevice } from "../../storage/partition-table.ts";
import { dmsetup, replaceTable } from "../../storage/shared-device.ts";
import { preferDisks } from "../boot-entries.ts";
import { checkSystemDisk, diskText, refusal } from "../choice.ts";
import { checkUnused, eraseDisk } from "../erasing.ts";
import { createEsp, writeTable } from "../new-system-disk.ts";
import { ROOT_MAPPING, rootTableOn } from "../verified-root.ts";
import { copySystem } from "./system-copy.ts";

const LOOK_AGAIN_MS = 2000;
const AFTER_FAILURE_MS = 30_000;
const SLOT_MAPPING = "cairn-slot";
const REBUILD = '"cairnctl node disk mirror NODE DISK" rebuilds it onto a blank disk';

export class MirrorKeeper {
  /** What the mirror lacks. It is no problem of the node's, which would hold up an update. */
  readonly warning = new Value<string | undefined>(undefined);
  readonly #changes = new Mutex();
  readonly #asked = new Notifier();
  /** The disks that have failed in this boot. They are not taken back unasked. */
  readonly #failed = new Set<string>();
  #arrayId: string | undefined;
  /** The other disk, and the state of the ESP that it was last given. */
  #copied: { disk: string; esp: number } | undefined;
  #rootOn = "";
  #searched: { devices: number; found: string } | undefined;

  constructor(
    private readonly machine: Machine,
    private readonly own: Pick<NodeDisk, "esp"> & { readonly system: Value<string> },
    private readonly slot: SlotName,
  ) {}

  async run(scope: Scope): Promise<never> {
    scope.healthy();
    for (let told = ""; ; ) {
      let pauseMs = LOOK_AGAIN_MS;
      const lack = await this.#changes
        .run(() => this.#step(scope))
        .catch((error) => {
          scope.signal.throwIfAborted();
          pauseMs = AFTER_FAILURE_MS;
          return `the mirror cannot be kept whole: ${messageOf(error)}`;
        });
      const state = lack ?? "both disks are whole";
      if (state !== told) scope.log.info("%s", state);
      told = state;
      this.warning.set(lack);
      await nextChange(scope.signal, [this.#asked, this.own.esp.written], pauseMs);
    }
  }

  /** Returns once the kernel has begun to copy. */
  rebuild(scope: Scope, disk: Disk, dryRun: boolean): Promise<void> {
    return this.#changes.run(async () => {
      const members = (await readMembers())
        .filter(({ state }) => state !== "failed")
        .map((member) => `/dev/${member.disk}`);
      if (members.length > 1) throw refusal(`the mirror has both its disks, ${members.join(" and ")}`);
      const [needed, sectorSize] = [
        await memberBytes(),
        Number(readAttribute(`/sys/block/${this.own.system.get()}/queue/logical_block_size`)),
      ];
      checkSystemDisk(
        { ...disk, boot: members.includes(disk.path) },
        disk.size - roomForData(disk.size) + needed,
        sectorSize,
      );
      if (holdsData(disk)) throw refusal(`${diskText(disk)} is not blank. "cairnctl node disk wipe" makes it so`);
      if (dryRun) return checkUnused(disk);
      await eraseDisk(scope, disk, true);
      await createEsp(scope, this.machine, disk, async () => {});
      await writeTable(scope, disk, [MIRRORED_BIT], roomForData(disk.size));
      await mdadm(scope, ["--zero-superblock", "--force", memberDevice(disk.name)], [0, 1, 2]);
      await mdadm(scope, [ARRAY_DEVICE, "--add", memberDevice(disk.name)]);
      this.#failed.delete(disk.name);
      this.#asked.notify();
    });
  }

  /** Resolves to what the mirror lacks. */
  async #step(scope: Scope): Promise<string | undefined> {
    const { system, esp } = this.own;
    const [members, whole] = [await readMembers(), await wholeDisks()];
    const failed = members.filter(({ state }) => state === "failed").map(({ disk }) => disk);
    if (failed.length > 0) await this.#letGo(scope, failed, whole);
    if (members.length - failed.length < 2) return this.#lookForPartner(scope, whole);
    const rebuilding = members.find(({ state }) => state === "rebuilding");
    if (rebuilding)
      return `the mirror is being rebuilt onto /dev/${rebuilding.disk}: ${10 * Math.floor(rebuiltPercent() / 10)}% so far`;
    const [other = ""] = whole.filter((disk) => disk !== system.get());
    const written = esp.written.get();
    if (this.#copied?.disk === other && this.#copied.esp === written) return undefined;
    const target = { disk: other, esp: espOf(scope, this.machine, other) };
    const isNew = this.#copied?.disk !== other && !(await canBoot(target.esp));
    if (isNew) this.warning.set(`the mirror is being rebuilt onto /dev/${other}: the system is being copied`);
    await copySystem(scope, { disk: system.get(), esp }, target);
    this.#copied = { disk: other, esp: written };
    await this.#readRootFrom(scope, [system.get(), other]);
    if (isNew) {
      await preferDisks(scope, this.machine, [system.get(), other], false).catch((error) =>
        scope.log.warn("cannot add /dev/%s to the firmware's boot order: %s", other, messageOf(error)),
      );
    }
    return undefined;
  }

  async #letGo(scope: Scope, failed: readonly string[], whole: readonly string[]): Promise<void> {
    const { system } = this.own;
    const copy = this.#copied?.disk;
    scope.log.warn("the mirror's /dev/%s has failed", failed.join(" and "));
    for (const disk of failed) this.#failed.add(disk);
    if (failed.includes(system.get()) && copy && whole.includes(copy)) system.set(copy);
    this.#copied = undefined;
    if (this.#rootOn) await this.#readRootFrom(scope, [system.get()]);
    for (const which of ["failed", "detached"]) await mdadm(scope, [ARRAY_DEVICE, "--remove", which]);
  }

  /** The search reads every disk, so it is made only after a device has come or gone. */
  async #lookForPartner(scope: Scope, whole: readonly string[]): Promise<string> {
    const [devices, lone = ""] = [this.machine.devices.get(), whole[0]];
    const alone = `the mirror has only /dev/${lone}`;
    if (this.#searched?.devices === devices) return `${alone}${this.#searched.found}`;
    this.#arrayId ??= (await examine(scope, lone))?.arrayId;
    const partner = await findPartner(scope, this.#arrayId ?? "", [lone, ...this.#failed]);
    if (partner && !partner.hasRunAlone) {
      // Until it is whole again it must not boot.
      if (partner.disk !== this.own.system.get())
        await espOf(scope, this.machine, partner.disk).remove(BOOT_LOADER_PATH);
      const device = memberDevice(partner.disk);
      await mdadm(scope, [ARRAY_DEVICE, "--re-add", device]).catch(() => mdadm(scope, [ARRAY_DEVICE, "--add", device]));
      return `the mirror is being rebuilt onto /dev/${partner.disk}: 0% so far`;
    }
    const found = partner
      ? `, because /dev/${partner.disk} has run without it and holds other data. Once that is wiped, ${REBUILD}`
      : `: its other disk ${this.#failed.size > 0 ? "has failed" : "is gone"}. ${REBUILD}`;
    this.#searched = { devices, found };
    return `${alone}${found}`;
  }

  /** Has the running system read from any of these disks, so that it outlives the one that it was started from. */
  async #readRootFrom(scope: Scope, disks: readonly string[]): Promise<void> {
    const legs = disks.map((disk) => `${slotDevice(disk, this.slot)} 0`).join(" ");
    if (legs === this.#rootOn) return;
    const target = disks.length > 1 ? `mirror core 2 8192 nosync 2 ${legs} 1 handle_errors` : `linear ${legs}`;
    const [table, device] = [`0 ${SLOT_A.sizeBytes / 512} ${target}`, `/dev/mapper/${SLOT_MAPPING}`];
    if (existsSync(device)) await replaceTable(scope, SLOT_MAPPING, table, ["--readonly"]);
    else await dmsetup(scope, ["create", SLOT_MAPPING, "--readonly"], table);
    if (!this.#rootOn) await replaceTable(scope, ROOT_MAPPING, await rootTableOn(scope, device), ["--readonly"]);
    this.#rootOn = legs;
  }
}
