import t from "tap";
import { versionProblem } from "../../image/build.ts";
import { readPackages } from "../../image/built-in-plugins.ts";
import { expired } from "../../image/cache.ts";
import { parsePackages } from "../../image/lists.ts";
import { covers, differences, preferLocked, readLock } from "../../image/lock.ts";
import { diskProblem } from "../../image/target.ts";
import { describeMissing } from "../../setup/check.mjs";
import { REQUIREMENTS } from "../../setup/requirements.mjs";

const locked = (name, version) => ({ name, version, sha256: `${name}${version}` });

t.test("the committed lock covers the package list, and stops covering it when a package is added", async (t) => {
  const [wanted, lock] = [await readPackages(), await readLock()];
  t.ok(covers(lock, wanted, "debian") && covers(lock, wanted, "conda"), "else run: cairnctl image lock");
  const more = [...wanted, ...parsePackages("[root]\ndebian:hello hello")];
  t.same([covers(lock, more, "debian"), covers(lock, more, "conda")], [false, true]);
  for (const { name, sha256 } of [...lock.debian.packages, ...lock.conda.packages]) {
    t.match(sha256, /^[0-9a-f]{64}$/, name);
  }
});

t.test("a package list reads the same with CRLF, and a fault in it is named by its line", async (t) => {
  const text = "# note\n[root]\nconda:nodejs=24  node # why\n";
  const expected = [{ source: "conda", spec: "nodejs=24", section: "root", take: ["node"] }];
  t.same(parsePackages(text), expected);
  t.same(parsePackages(`\ufeff${text.replaceAll("\n", "\r\n")}`), expected);
  t.throws(() => parsePackages("debian:a"), /packages.txt:1: expected a section/);
  t.throws(() => parsePackages("[root]\n\npypi:a"), /packages.txt:3: "pypi:a" is neither/);
  t.throws(() => parsePackages("[root]\ndebian:--force"), /is neither/);
});

t.test("when Debian drops one locked version, only that package moves", async (t) => {
  const lock = [locked("a", "1"), locked("b", "1"), locked("gone", "1")];
  const served = [locked("a", "2"), locked("b", "2"), locked("new", "1")];
  const taken = preferLocked(lock, served, ({ name }) => name === "a");
  t.same(differences(lock, taken), ["b: 1 -> 2", "gone: 1 -> none", "new: none -> 1"]);
});

t.test("the cache keeps its three newest entries, those used lately and those held", async (t) => {
  const entry = (path, minutesAgo, held = false) => ({ path, usedAt: -minutesAgo * 60_000, held });
  const old = [entry("d", 63), entry("a", 60), entry("held", 90, true), entry("b", 61), entry("c", 62)];
  t.same(expired(old, 0), ["d"]);
  const recent = [1, 2, 3, 4, 31].map((minutes) => entry(`${minutes}`, minutes));
  t.same(expired(recent, 0), ["31"]);
});

t.test("a version is safe in a file name and in os-release", async (t) => {
  for (const good of ["1.4.0", "2.0.0-rc.1", "9".repeat(64)]) t.equal(versionProblem(good), undefined);
  for (const bad of ["", "../1", "1 2", '1"', "1\n", "-1", "9".repeat(65)])
    t.match(versionProblem(bad), /not a version/);
});

t.test("a disk that is in use or unfit is refused with the reason", async (t) => {
  const disk = { path: "/dev/x", type: "disk", size: 2 ** 33, ro: false, "log-sec": 512, mountpoint: null };
  const part = (fields) => ({ ...disk, path: "/dev/x1", type: "part", ...fields });
  const volume = { ...disk, path: "/dev/mapper/v", type: "lvm" };
  t.equal(diskProblem({ ...disk, children: [part()] }), undefined);
  for (const [device, reason] of [
    [part(), /is a partition/],
    [{ ...disk, children: [part({ mountpoint: "/home" })] }, /x1 is mounted at \/home/],
    [{ ...disk, children: [part({ mountpoint: "[SWAP]" })] }, /in use as swap/],
    [{ ...disk, children: [part({ children: [volume] })] }, /in use by \/dev\/mapper\/v \(lvm\)/],
    [{ ...disk, ro: true }, /read-only/],
    [{ ...disk, size: 2 ** 31 }, /has 2 GiB and Cairn needs 3.5 GiB/],
    [{ ...disk, "log-sec": 520 }, /520-byte logical sectors; the image needs 512 or 4096/],
  ]) {
    t.match(diskProblem(device), reason);
  }
});

t.test("another distribution is told Debian's package names, but not to run apt", async (t) => {
  const message = describeMissing(REQUIREMENTS, false);
  t.match(message, "qemu-system-x86_64: the package that Debian calls qemu-system-x86");
  t.match(message, /micromamba: one file, from https:/);
  t.notMatch(message, "apt-get install");
});
