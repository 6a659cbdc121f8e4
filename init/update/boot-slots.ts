import { open, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { isUnfinishedWrite, syncDirectory, writeAtomically } from "../../lib/files/files.ts";
import {
  ENTRY_DIRECTORY,
  entryName,
  parseEntryName,
  type SlotEntry,
  type SlotName,
} from "../../lib/formats/slot-entries.ts";
import { excerpt } from "../../lib/text/text.ts";
import type { Slot } from "../../proto/generated/index.ts";
import type { Scope } from "../runtime/scope.ts";
import { Value, type Watchable } from "../runtime/value.ts";
import type { Esp } from "../storage/esp.ts";
import { describeSlots, entryOfSlot, type FoundEntry, isOnTrial, nextGeneration, otherSlot } from "./slot-states.ts";

/** The limit that node.proto sets. */
const MAX_FAILURE_LENGTH = 512;
/**
 * FAT renames a file by making an empty one, filling that in, and removing the first. The power can fail in between.
 */
const EMPTIED = "a power cut emptied its boot entry";

async function readEntry(directory: string, file: string): Promise<FoundEntry | undefined> {
  const [entry, path] = [parseEntryName(file), join(directory, file)];
  if (!entry) return undefined;
  if (file.endsWith(".efi") && (await stat(path)).size === 0)
    return { ...entry, file, kind: "failed", failure: EMPTIED };
  const text = entry.kind === "failed" ? await readFile(path, "utf8") : "";
  return { ...entry, file, failure: excerpt(text.trim(), MAX_FAILURE_LENGTH) };
}

async function readEntries(directory: string): Promise<FoundEntry[]> {
  const entries = await Promise.all((await readdir(directory)).map((file) => readEntry(directory, file)));
  return entries.filter((entry) => entry !== undefined);
}

/** Removes what a power cut leaves. Where a rename left one file two names, the repair has emptied one of them. */
async function removeLeftovers(directory: string): Promise<void> {
  for (const file of await readdir(directory)) if (isUnfinishedWrite(file)) await rm(join(directory, file));
  const entries = await readEntries(directory);
  const whole = entries.filter(({ failure }) => failure !== EMPTIED);
  for (const entry of entries) {
    const kept = entryOfSlot(whole, entry.slot) ?? entryOfSlot(entries, entry.slot);
    if (entry !== kept) await rm(join(directory, entry.file));
  }
}

/**
 * The boot entries of the two slots. FAT has no journal, so each change touches the files of one slot only, while the
 * other has a good entry: wherever the power fails, the machine boots.
 */
export class BootSlots {
  readonly runningSlot: SlotName;
  readonly idleSlot: SlotName;
  readonly #esp: Pick<Esp, "use" | "repair">;
  readonly #status = new Value<Slot[]>([], isDeepStrictEqual);
  #entries: readonly FoundEntry[] = [];

  constructor(esp: Pick<Esp, "use" | "repair">, runningSlot: SlotName) {
    this.#esp = esp;
    this.runningSlot = runningSlot;
    this.idleSlot = otherSlot(runningSlot);
  }

  /** Empty until `load` has finished. */
  get status(): Watchable<Slot[]> {
    return this.#status;
  }

  get running(): FoundEntry | undefined {
    return entryOfSlot(this.#entries, this.runningSlot);
  }

  get idle(): FoundEntry | undefined {
    return entryOfSlot(this.#entries, this.idleSlot);
  }

  /** Reads the entries. An idle slot that is still on trial has failed that trial, and `explain` is asked why. */
  async load(scope: Scope, explain: () => Promise<string>): Promise<void> {
    this.#entries = await this.#esp.use("read", (top) => readEntries(join(top, ENTRY_DIRECTORY)));
    const doubled = new Set(this.#entries.map(({ slot }) => slot)).size < this.#entries.length;
    if (doubled || this.idle?.kind === "incomplete") await this.#repair(scope);
    if (isOnTrial(this.idle)) {
      await this.fail(
        this.idleSlot,
        this.idle?.kind === "tried" ? await explain() : "the boot loader did not start it",
      );
    }
    this.#publish();
  }

  /** The kernel image in a slot's entry. */
  kernelOf(slot: SlotName): Promise<Buffer> {
    return this.#esp.use("read", (top) => readFile(join(top, ENTRY_DIRECTORY, this.#existing(slot).file)));
  }

  /** Makes the idle slot unbootable, as it must be before a byte of it is overwritten. */
  async beginUpdate(scope: Scope, version: string): Promise<void> {
    await this.#repair(scope);
    const { idle, idleSlot: slot } = this;
    const name = entryName({ generation: nextGeneration(this.#entries), slot, version, kind: "incomplete" });
    await this.#change(async (directory) => {
      if (idle) await rm(join(directory, idle.file));
      await writeFile(join(directory, name), "");
    });
    this.#publish();
  }

  /** Writes the kernel in one go, so that the ESP is writable for as short a time as possible. */
  async storeKernel(kernel: readonly Buffer[]): Promise<void> {
    const { file: name } = this.#existing(this.idleSlot);
    await this.#change(async (directory) => {
      const file = await open(join(directory, name), "w");
      try {
        for (const piece of kernel) await file.writeFile(piece);
        await file.sync();
      } finally {
        await file.close();
      }
    });
  }

  /** Makes the next boot, and only that one, use the idle slot. */
  beginTrial(): Promise<void> {
    return this.#rename(this.idleSlot, { kind: "untried" });
  }

  /** Uses up the idle slot's one boot, as the boot loader does when it starts it. */
  spendTrial(): Promise<void> {
    return this.#rename(this.idleSlot, { kind: "tried" });
  }

  keepRunning(): Promise<void> {
    return this.#rename(this.runningSlot, { kind: "good" });
  }

  preferIdle(): Promise<void> {
    return this.#rename(this.idleSlot, { generation: nextGeneration(this.#entries) });
  }

  /** Takes a slot out of the boot order for good. */
  async fail(slot: SlotName, why: string): Promise<void> {
    await this.#change(async (directory) => {
      const entry = this.#existing(slot);
      await writeAtomically(join(directory, entryName({ ...entry, kind: "failed" })), `${why}\n`);
      if (entry.kind !== "failed") await rm(join(directory, entry.file));
    });
    this.#publish();
  }

  /** Leaves a failed entry as it is: that file holds a reason, not a kernel. */
  async #rename(slot: SlotName, change: Partial<SlotEntry>): Promise<void> {
    await this.#change(async (directory) => {
      const entry = this.#existing(slot);
      if (entry.kind === "failed") return;
      await rename(join(directory, entry.file), join(directory, entryName({ ...entry, ...change })));
    });
    this.#publish();
  }

  async #repair(scope: Scope): Promise<void> {
    await this.#esp.repair(scope);
    await this.#change(removeLeftovers);
  }

  #change(work: (directory: string) => Promise<void>): Promise<void> {
    return this.#esp.use("write", async (top) => {
      const directory = join(top, ENTRY_DIRECTORY);
      try {
        await work(directory);
        await syncDirectory(directory);
      } finally {
        this.#entries = await readEntries(directory);
      }
    });
  }

  #existing(slot: SlotName): FoundEntry {
    const entry = entryOfSlot(this.#entries, slot);
    if (!entry) throw new Error(`slot ${slot} has no entry on the ESP`);
    return entry;
  }

  #publish(): void {
    this.#status.set(describeSlots(this.#entries, this.runningSlot));
  }
}
