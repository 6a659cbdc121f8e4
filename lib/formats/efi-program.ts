// Reads the sections of an EFI program, which is a PE file. objcopy writes them.

/** Places in a PE file: the pointer to its header, fields of that header, and fields of an entry for a section. */
const HEADER_POINTER = 0x3c;
const HEADER = { sectionCount: 6, optionalBytes: 20, optional: 24 };
const SECTION = { nameBytes: 8, memoryBytes: 8, fileBytes: 16, start: 20, bytes: 40 };

/** Each section by its name, as the firmware loads it. Throws if the bytes are not an EFI program. */
export function sectionsOf(program: Buffer): Map<string, Buffer> {
  const header = program.length >= HEADER_POINTER + 4 ? program.readUInt32LE(HEADER_POINTER) : 0;
  if (program.toString("latin1", header, header + 4) !== "PE\0\0") throw new Error("it is not an EFI program");
  const table = header + HEADER.optional + program.readUInt16LE(header + HEADER.optionalBytes);
  const sections = new Map<string, Buffer>();
  for (let index = 0; index < program.readUInt16LE(header + HEADER.sectionCount); index++) {
    const entry = program.subarray(table + index * SECTION.bytes);
    const start = entry.readUInt32LE(SECTION.start);
    const bytes = Math.min(entry.readUInt32LE(SECTION.memoryBytes), entry.readUInt32LE(SECTION.fileBytes));
    sections.set(
      entry.toString("latin1", 0, SECTION.nameBytes).replaceAll("\0", ""),
      program.subarray(start, start + bytes),
    );
  }
  return sections;
}
