import t from "tap";
import { entryAfterKexec } from "../../init/update/slot-states.ts";
import { KEXEC_MARK } from "../../lib/formats/slot-entries.ts";
import { unpackKernel, whyNoKexec } from "../../plugins/cairn-machine/kexec.ts";

/** As much of a PE file as names its sections. */
function programWith(sections) {
  const head = Buffer.alloc(1024);
  head.writeUInt32LE(64, 0x3c);
  head.write("PE", 64);
  head.writeUInt16LE(Object.keys(sections).length, 70);
  let start = head.length;
  for (const [index, [name, text]] of Object.entries(sections).entries()) {
    const entry = head.subarray(88 + 40 * index);
    entry.write(name);
    for (const [at, value] of [
      [8, text.length],
      [16, text.length],
      [20, start],
    ])
      entry.writeUInt32LE(value, at);
    start += text.length;
  }
  return Buffer.concat([head, Buffer.from(Object.values(sections).join(""))]);
}

const SECTIONS = { ".osrel": `${KEXEC_MARK}\n`, ".cmdline": "quiet\0", ".ucode": "u", ".initrd": "i", ".linux": "k" };

t.test("kexec starts the entry that the boot loader would, unless the running one is being left", async (t) => {
  const entry = (kind, generation) => ({ kind, generation });
  const running = entry("good", 5);
  for (const [idle, isChosen] of [
    [entry("untried", 6), true],
    [entry("good", 6), true],
    [entry("good", 4), false],
    ...["tried", "failed", "incomplete"].map((kind) => [entry(kind, 6), false]),
    [undefined, false],
  ])
    t.equal(entryAfterKexec(running, idle), isChosen ? idle : running);
  for (const kind of ["tried", "failed"]) t.equal(entryAfterKexec(entry(kind, 5), entry("good", 4)), undefined);
});

t.test("the command line is the image's, the entry and the addon's, and microcode comes first", async (t) => {
  const { kernel, archives, commandLine } = unpackKernel(
    programWith(SECTIONS),
    programWith({ ".cmdline": "a=1" }),
    "e",
  );
  t.same([String(kernel), archives.join(), commandLine], ["k", "u,i", "quiet e a=1"]);
  t.equal(unpackKernel(programWith(SECTIONS), undefined, "e").commandLine, "quiet e");
});

t.test("Secure Boot, a signed image and one that would mount the wrong slot are left to the firmware", async (t) => {
  t.throws(() => unpackKernel(programWith({ ...SECTIONS, ".osrel": "ID=cairn\n" }), undefined, "e"), /too old/);
  t.throws(() => unpackKernel(programWith({ ...SECTIONS, ".pcrsig": "{}" }), undefined, "e"), /signed/);
  t.match(whyNoKexec({ enforced: true, signed: false }), "Secure Boot is on");
  t.match(whyNoKexec({ enforced: false, signed: true }), "signed");
  t.equal(whyNoKexec({ enforced: false, signed: false }), undefined);
});
