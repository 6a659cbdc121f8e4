import t from "tap";
import { planInstall } from "../../init/disks/choice.ts";
import { freshDisks } from "../../init/storage/mirror/array.ts";
import { formatPairingCode, newPairingCode, pairingProof, parsePairingCode } from "../../lib/pki/pairing.ts";
import { fitsGlob } from "../../lib/text/glob.ts";
import { readingOf, warningFor } from "../../plugins/cairn-smart/readings.ts";
import { Disk } from "../../proto/generated/index.ts";

const disk = (name, more = {}) =>
  Disk.create({ name, path: `/dev/${name}`, size: 2 ** 36, sectorSize: 512, blank: true, ...more });
const MEDIA = [disk("sdz", { boot: true }), disk("sr0"), disk("sdy", { blank: false, content: "no medium", size: 0 })];
const chosen = (disks, ...selectors) => planInstall([...disks, ...MEDIA], selectors).disks.map(({ name }) => name);

t.test("an install takes the one disk that is meant, and never a medium", async (t) => {
  const [a, b] = [disk("sda"), disk("sdb", { rotational: true })];
  t.same(chosen([a]), ["sda"]);
  t.same(chosen([a, b], "disk.rotational", "/dev/sda"), ["sdb", "sda"]);
  t.same(chosen([a, b], "disk.blank", "disk.blank"), ["sda", "sdb"]);
  for (const [disks, selectors, message] of [
    [[a, b], [], /has 2 disks/],
    [[], [], /has no disk/],
    [[a, b], ["disk.blank"], /chooses 2 disks: \/dev\/sda .*\/dev\/sdb/],
    [[a], ["disk.blank", "disk.blank"], /only one disk/],
    [[a, b], ["/dev/sda", "!disk.rotational"], /both selectors choose \/dev\/sda/],
    [[a], ["/dev/sdz"], /started from/],
    [[disk("sda", { size: 2 ** 30 })], [], /too small/],
    [[a, disk("sdb", { sectorSize: 4096 })], ["/dev/sda", "/dev/sdb"], /sectors of 4096 bytes, not 512/],
    [[a], ["disk.sise > 1"], /neither a path nor an expression/],
  ])
    t.throws(() => chosen(disks, ...selectors), { message });
});

t.test("an operator's consent does not carry over to a disk whose content has changed", async (t) => {
  const idOf = (uuid) => planInstall([disk("sda", { blank: false, content: "ext4", uuid })], []).planId;
  t.equal(new Set(["a", "a", "b"].map(idOf)).size, 2);
});

t.test("a pairing proof holds for one side of one pair of keys", async (t) => {
  const [code, a, b, c] = [newPairingCode(), ...[1, 2, 3].map((byte) => Buffer.alloc(32, byte))];
  t.equal(parsePairingCode(formatPairingCode(code).toLowerCase()), code);
  const cases = [
    [code, "client", a, b],
    [code, "machine", a, b],
    [code, "client", c, b],
    [code, "client", a, c],
    [newPairingCode(), "client", a, b],
  ];
  t.equal(new Set(cases.map((each) => pairingProof(...each).toString("hex"))).size, cases.length);
});

t.test("a mirror never starts from a disk that is older than the other", async (t) => {
  const [own, other] = ["a", "b"].map((disk) => (hasRunAlone) => ({ disk, arrayId: "", hasRunAlone }));
  t.same(freshDisks(own(false), other(false)), ["a", "b"]);
  t.same(freshDisks(own(false), other(true)), ["b"]);
  t.same(freshDisks(own(true), other(false)), ["a"]);
  t.same(freshDisks(own(true), other(true)), ["a"]);
});

t.test("SMART warns of a disk that fails, is worn, or cannot read sectors", async (t) => {
  const passed = { smart_status: { passed: true }, serial_number: "S" };
  const warning = (answer) => warningFor([readingOf("sda", { ...passed, ...answer })]);
  t.equal(readingOf("sda", {}), undefined);
  t.equal(warning({}), undefined);
  t.equal(warning({ smart_status: { passed: false } }), "SMART says that /dev/sda (S) is failing; replace it");
  t.match(warning({ nvme_smart_health_information_log: { percentage_used: 93 } }), "93% of its life");
  t.match(warning({ ata_smart_attributes: { table: [{ id: 197, raw: { value: 8 } }] } }), "8 unreadable sectors");
});

t.test("a glob fits as a shell's does", async (t) => {
  t.same(
    ["*", "a*c", "a?c", "*b*", "abc*"].filter((pattern) => !fitsGlob(pattern, "abc")),
    [],
  );
  t.same(
    ["", "a", "?", "*b", "abc?"].filter((pattern) => fitsGlob(pattern, "abc")),
    [],
  );
});
