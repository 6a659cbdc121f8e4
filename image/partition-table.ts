import { rm, stat, writeFile } from "node:fs/promises";
import { basename, dirname, resolve } from "node:path";
import { DATA, IMAGE_BYTES, NEVER_FORMATTED_BIT, PARTITIONS, SECTOR_BYTES } from "../lib/formats/disk-layout.ts";
import { partitionScript } from "../lib/formats/disk-setup.ts";
import { sha256 } from "./cache.ts";
import { run } from "./programs.ts";

/** A version 4 GUID that follows from its seed. */
export function guidFrom(seed: string): string {
  return sha256(seed).replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, "$1-$2-4$3-8$4-$5");
}

/**
 * Writes both GPTs of an image file and touches nothing inside the partitions. Different seeds give different GUIDs,
 * which is how a node knows its boot disk.
 */
export async function writePartitionTable(image: string, seed: string, sectorBytes = SECTOR_BYTES): Promise<void> {
  const guidOf = (name: string): string => guidFrom(`${seed} ${name}`.trimEnd());
  const script = `${image}.partitions`;
  await writeFile(script, partitionScript({ sectorBytes, attributes: [NEVER_FORMATTED_BIT], guidOf }));
  // Only fdisk can be told the size of a file's sectors. Its commands load the script and write the table.
  const options = [`--sector-size=${sectorBytes}`, "--wipe=never", "--wipe-partitions=never"];
  const input = `I\n${basename(script)}\nw\n`;
  await run("fdisk", [...options, "--", resolve(image)], { input, cwd: dirname(image) }).finally(() => rm(script));
}

interface FoundPartition {
  name: string | undefined;
  startBytes: number;
  /** The numbers of the type-specific attribute bits that are set. */
  attributes: number[];
}

async function readPartitions(image: string): Promise<FoundPartition[]> {
  const table = JSON.parse(await run("sfdisk", ["--json", "--", image])).partitiontable;
  const partitions: { name?: string; start: number; attrs?: string }[] = table.partitions ?? [];
  return partitions.map(({ name, start, attrs }) => ({
    name,
    startBytes: start * SECTOR_BYTES,
    attributes: attrs?.match(/\d+/g)?.map(Number) ?? [],
  }));
}

/** What keeps a raw file from serving as the image for new nodes, if anything does. */
export async function imageProblem(image: string): Promise<string | undefined> {
  const found = await readPartitions(image).catch(() => []);
  const laidOut = PARTITIONS.every(({ name, startBytes }, index) => {
    return found[index]?.name === name && found[index].startBytes === startBytes;
  });
  if (!laidOut || (await stat(image)).size < IMAGE_BYTES) return "is not a whole Cairn disk image";
  const fresh = found[DATA.number - 1]?.attributes.includes(NEVER_FORMATTED_BIT);
  return fresh ? undefined : "has been booted, and holds a node's keys and data";
}
