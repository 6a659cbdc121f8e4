import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { mkdir, readdir, readFile, stat, truncate, writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import t from "tap";
import { checkBundle } from "../../cli/operations/bundle-upload.ts";
import { buildImage, buildRoot } from "../../image/build.ts";
import { readLock } from "../../image/lock.ts";
import { extractSection } from "../../image/media/medium.ts";
import { run, runFrom } from "../../image/programs.ts";
import { projectPath } from "../../image/project.ts";
import { cacheDirectory } from "../../lib/files/user-directories.ts";
import { ESP, PARTITIONS } from "../../lib/formats/disk-layout.ts";
import { MEDIUM } from "../../lib/formats/disk-setup.ts";
import { scratch } from "../harness/machines.ts";

const CAIRNCTL = projectPath("cli/cairnctl.mjs");
const PARAMETERS = `bootstrap:\n  owner_public_key: 11qYAYKxCrfVS/7TyWQHOg7hcvPapiMlrwIaaPcHURo=\n`;
const at = (name) => join(scratch, name);
const cairnctl = (args, env = {}) =>
  spawnSync(process.execPath, [CAIRNCTL, ...args], { encoding: "utf8", env: { ...process.env, ...env } });
const tableOf = async (disk) => JSON.parse(await run("sfdisk", ["--json", disk])).partitiontable;
const parametersOn = (disk) => run("mcopy", ["-i", `${disk}@@${ESP.startBytes}`, "::cairn/parameters.yaml", "-"]);

const building = cairnctl(["image", "build", "--out", at("out"), "-o", "json"]);
if (building.status !== 0) throw new Error(building.stderr);
const built = JSON.parse(building.stdout);
const { tree } = await buildRoot({ onProgress() {} });
const files = (await run("find", [tree, "!", "-type", "d", "-printf", "/%P\\n"])).trim().split("\n");
await writeFile(at("node.yaml"), PARAMETERS);
const writeArguments = (target) => ["image", "write", "--params", at("node.yaml"), "--image", built.raw, target];
const write = (target, ...flags) => cairnctl([...writeArguments(target), ...flags]);

/** Runs `image write` on a terminal and answers its question. */
function writeAnswering(target, answer) {
  const command = [process.execPath, CAIRNCTL, ...writeArguments(target)].map((word) => `'${word}'`).join(" ");
  const options = { input: `${answer}\n`, encoding: "utf8" };
  return spawnSync("script", ["--quiet", "--return", "--command", command, "/dev/null"], options);
}

t.test("the disk has the ESP, two slots and data, and its qcow2 form holds the same bytes", async (t) => {
  const { label, partitions } = await tableOf(built.raw);
  t.equal(label, "gpt");
  t.same(
    partitions.map(({ name, type, start, size }) => [name, type, start * 512, size * 512]),
    PARTITIONS.map(({ name, type, startBytes, sizeBytes }) => [name, type, startBytes, sizeBytes]),
  );
  t.match(await run("qemu-img", ["compare", "-f", "raw", "-F", "qcow2", built.raw, built.qcow2]), /identical/);
});

t.test("the ESP already has the directory that a node writes to", async (t) => {
  t.match(await run("mdir", ["-b", "-i", `${built.raw}@@${ESP.startBytes}`, "::"]), /^::\/cairn\/$/m);
});

t.test("the update bundle is whole, and at most 258 MiB", async (t) => {
  const mebibytes = (await checkBundle(built.bundle)).bytes / 2 ** 20;
  t.ok(mebibytes <= 258, `it has ${mebibytes.toFixed(1)} MiB`);
});

t.test("the manifest names the locked versions of what is in the image, and not the build's tools", async (t) => {
  const { packages } = JSON.parse(await readFile(built.manifest, "utf8"));
  const node = (await readLock()).conda.packages.find(({ name }) => name === "nodejs");
  t.same(
    packages.find(({ name }) => name === "nodejs"),
    { source: "conda", ...node },
  );
  t.equal(await runFrom(tree, "usr/lib/conda/bin/node", ["--version"]), `v${node.version.split("=")[0]}\n`);
  const names = packages.map(({ name }) => name);
  t.ok(names.includes("etcd-server") && names.some((name) => name.startsWith("linux-image-")));
  t.notOk(names.includes("erofs-utils"));
});

t.test("the root has no shell, login, package manager or set-user-ID program", async (t) => {
  const unwanted = /^(sh|bash|dash|busybox|login|a?getty|su|sudo|sshd|apt.*|dpkg.*|np[mx]|.*mamba|shadow)$/;
  t.ok(files.includes("/usr/bin/etcd"));
  t.same(
    files.filter((path) => unwanted.test(basename(path))),
    [],
  );
  t.equal(await run("find", [tree, "-perm", "/6000"]), "");
  t.match(await readFile(join(tree, "etc/passwd"), "utf8"), /^([^:]+:\*:.*:\/nonexistent\n)+$/);
});

t.test("nothing of the build host is in the image", async (t) => {
  t.notOk(files.includes("/etc/hostname"));
  t.equal(await readFile(join(tree, "etc/machine-id"), "utf8"), "");
  const mentions = (text) => spawnSync("grep", ["-qaF", "-e", text, built.qcow2]).status === 0;
  t.ok(mentions("PRETTY_NAME"), "the search sees into the root");
  for (const path of [cacheDirectory(), projectPath("node_modules")]) t.notOk(mentions(path), path);
});

t.test("the aliases of common disk controllers and network cards lead to modules that are there", async (t) => {
  const [release] = await readdir(join(tree, "usr/lib/modules"));
  const pci = (vendor, device, kind) => `pci:v0000${vendor}d0000${device}sv00000000sd00000000bc${kind}`;
  for (const [alias, module] of [
    ["virtio:d00000001v00001AF4", "virtio_net"],
    ["virtio:d00000002v00001AF4", "virtio_blk"],
    [pci("144D", "A808", "01sc08i02"), "nvme"],
    [pci("8086", "2922", "01sc06i01"), "ahci"],
    [pci("8086", "1521", "02sc00i00"), "igb"],
    [pci("8086", "10FB", "02sc00i00"), "ixgbe"],
    [pci("8086", "1572", "02sc00i00"), "i40e"],
    [pci("14E4", "165F", "02sc00i00"), "tg3"],
    [pci("14E4", "16D7", "02sc00i00"), "bnxt_en"],
    [pci("15B3", "1017", "02sc00i00"), "mlx5_core"],
  ]) {
    const options = ["--config=/dev/null", `--dirname=${tree}`, `--set-version=${release}`, "--show-depends"];
    const needed = (await runFrom(tree, "usr/sbin/modprobe", [...options, alias])).match(/(?<=^insmod )\S+/gm);
    t.ok(needed.at(-1).endsWith(`/${module}.ko`) && needed.every(existsSync), module);
  }
});

t.test("the image has the firmware that its network drivers name, and both makers' microcode", async (t) => {
  for (const name of [/bnx2x\/bnx2x-e2-/, /qed\/qed_init_values/, /intel\/ice\/ddp\/ice\.pkg/, /rtl_nic\//, /tigon\//])
    t.ok(
      files.some((path) => path.startsWith("/usr/lib/firmware/") && name.test(path)),
      name.source,
    );
  await run("xorriso", ["-osirrox", "on", "-indev", built.iso, "-extract", MEDIUM.kernel, at("kernel.efi")]);
  await extractSection(at("kernel.efi"), ".ucode", at("ucode"));
  const archive = await readFile(at("ucode"), "latin1");
  t.match(archive.slice(0, 6), "070701", "the kernel reads only an archive that is not compressed");
  for (const maker of ["GenuineIntel", "AuthenticAMD"])
    t.ok(archive.includes(`kernel/x86/microcode/${maker}.bin`), maker);
});

t.test("a change to init redoes only the last stage, and no change redoes none", async (t) => {
  await writeFile(at("init"), `console.log("${crypto.randomUUID()}");\n`);
  const steps = [];
  const options = { init: at("init"), onProgress: (step) => /^(Waiting|Debian no)/.test(step) || steps.push(step) };
  const first = await buildImage(options);
  t.teardown(() => run("rm", ["-r", join(first.raw, "..")]));
  t.same(await buildImage(options), first);
  t.same(steps, ["Building the disk image"]);
});

t.test("one message lists all that the host lacks, before any work", async (t) => {
  const { status, stderr } = cairnctl(["image", "build"], { PATH: scratch });
  t.equal(status, 1);
  t.match(stderr, /lacks what Cairn needs:\n.*mmdebstrap.*objcopy.*mcopy.*qemu-img.*micromamba: one file/s);
  t.notMatch(stderr, /\n\s+at /);
});

t.test("a written file has the parameters, GUIDs of its own and a private mode", async (t) => {
  t.equal(write(at("a.raw")).status, 0);
  t.equal(await parametersOn(at("a.raw")), PARAMETERS);
  t.not((await tableOf(at("a.raw"))).partitions[0].uuid, (await tableOf(built.raw)).partitions[0].uuid);
  t.equal((await stat(at("a.raw"))).mode & 0o777, 0o600);
});

t.test("image write asks before it overwrites, and bad input overwrites nothing", async (t) => {
  await writeFile(at("precious"), "kept");
  await writeFile(at("bad.yaml"), "bootstrp: {}\n");
  t.match(write(at("precious")), { status: 1, stderr: /Overwrite .*precious.*--yes/ });
  t.match(writeAnswering(at("precious"), "n"), { status: 1, stdout: /\[y\/N\].*nothing was changed/s });
  t.match(write(at("precious"), "--yes", "--params", at("bad.yaml")), { status: 1, stderr: /bootstrp/ });
  t.match(write(at("precious"), "--yes", "--image", built.qcow2), {
    status: 1,
    stderr: /not a whole Cairn disk image.*\.raw file/,
  });
  t.match(write(built.raw, "--yes"), { status: 1, stderr: /is an input of this command/ });
  t.equal(await readFile(at("precious"), "utf8"), "kept");
  t.equal(writeAnswering(at("precious"), "y").status, 0);
  t.equal(await parametersOn(at("precious")), PARAMETERS);
});

t.test(
  "a mounted disk is refused even with --yes; unmounted, it is written with its backup GPT at its end",
  async (t) => {
    await writeFile(at("loop"), "");
    await truncate(at("loop"), 4 * 2 ** 30);
    await run("mkfs.ext4", ["-q", "-F", "-b", "4096", at("loop"), "16M"]);
    const disk = (await run("losetup", ["--find", "--show", at("loop")])).trim();
    t.teardown(() => run("losetup", ["--detach", disk]));
    await mkdir(at("mounted"));
    await run("mount", [disk, at("mounted")]);
    const refusal = write(disk, "--yes");
    await run("umount", [at("mounted")]);
    t.match(refusal, { status: 1, stderr: `${disk} is mounted at ${at("mounted")}` });
    t.match(write(at("loop"), "--yes"), { status: 1, stderr: `in use by ${disk}` });

    t.match(write(disk, "--yes"), { status: 0, stderr: /Written .* of / });
    t.equal(await parametersOn(disk), PARAMETERS);
    t.equal((await tableOf(disk)).lastlba, (4 * 2 ** 30) / 512 - 34);
  },
);

t.test("a disk with 4,096-byte sectors is written with the same partitions", async (t) => {
  await writeFile(at("large-sectors"), "");
  await truncate(at("large-sectors"), 4 * 2 ** 30);
  const disk = (await run("losetup", ["--find", "--show", "--sector-size=4096", at("large-sectors")])).trim();
  t.teardown(() => run("losetup", ["--detach", disk]));
  t.match(write(disk, "--yes", "--sector-size", "512"), { status: 2, stderr: /has sectors of 4096 bytes/ });
  t.equal(write(disk, "--yes").status, 0);
  t.same(
    (await tableOf(disk)).partitions.map(({ name, start }) => [name, start * 4096]),
    PARTITIONS.map(({ name, startBytes }) => [name, startBytes]),
  );
  t.equal(await parametersOn(disk), PARAMETERS);
});
