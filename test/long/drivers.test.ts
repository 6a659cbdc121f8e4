// What an image takes beyond Cairn's own drivers: a plugin's module, firmware and udev rules, and a firmware package.
import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import t from "tap";
import { unpackedDebian } from "../../image/build.ts";
import { kernelRelease } from "../../image/kernel.ts";
import { cairnctl, outputOf } from "../harness/cairnctl.ts";
import { downAllAfter, scratch, waitFor } from "../harness/machines.ts";

const json = async (...args) => JSON.parse(await outputOf(cairnctl(...args, "-o", "json")));
const debian = await unpackedDebian({ onProgress() {} });
const release = await kernelRelease(debian);
// No compiler for the image's kernel is at hand, so one of its modules that the image lacks stands for the plugin's own.
const module = await readFile(join(debian, "usr/lib/modules", release, "kernel/drivers/net/eql.ko.xz"));
const SOURCE = `import { readFile } from "node:fs/promises";
  import { definePlugin } from "cairn-os/plugin";
  export default definePlugin({ name: "driver", select: () => true, modules: ["eql"], async start(scope) {
    const sizeOf = async (name) => (await readFile("/usr/lib/firmware/" + name)).length;
    scope.log.info("firmware of %d and %d bytes", await sizeOf("card.bin"), await sizeOf("myri10ge_eth_z8e.dat"));
    scope.healthy();
  } });`;
const RULES = `SUBSYSTEM=="net", KERNEL=="eql", ATTR{mtu}="1234"
SUBSYSTEM=="net", KERNEL=="lo", ATTR{mtu}="60000"
`;
downAllAfter(t);

async function pluginWith(files) {
  const directory = join(scratch, crypto.randomUUID());
  const all = { "package.json": JSON.stringify({ cairn: { root: "root" } }), "plugin.ts": SOURCE, ...files };
  for (const [path, content] of Object.entries(all)) {
    await mkdir(dirname(join(directory, path)), { recursive: true });
    await writeFile(join(directory, path), content);
  }
  return ["--plugin", directory];
}

const build = async (files, ...more) => [
  "image",
  "build",
  "--without",
  "kubernetes",
  "--out",
  join(scratch, "out"),
  ...(await pluginWith(files)),
  ...more,
];

await t.test("a node loads a plugin's module, applies its udev rules, and has the firmware", async (t) => {
  const files = {
    "root/eql.ko.xz": module,
    "root/lib/firmware/card.bin": "12345",
    "root/lib/udev/rules.d/90-card.rules": RULES,
  };
  const { raw } = await json(...(await build(files, "--firmware", "firmware-myricom")));
  await outputOf(cairnctl("local", "up", "--offline", "--no-kubernetes", "--image", raw));
  const mtuOf = async (link) => (await json("node", "links", "m1")).find(({ name }) => name === link)?.mtu;
  t.ok(await waitFor("the rule for a later device", async () => (await mtuOf("eql")) === 1234));
  t.equal(await mtuOf("lo"), 60_000, "and for one that was there at boot");
  t.match(await outputOf(cairnctl("node", "logs", "m1", "role.driver")), /firmware of 5 and \d{6} bytes/);
});

await t.test("what cannot work is refused by the build", async (t) => {
  for (const [files, more, stderr] of [
    [{ "root/card.ko": "text" }, [], /card\.ko is not a kernel module\. Build it against Debian's linux-headers-/],
    [{ "root/var/lib/card": "" }, [], /a node mounts a file system over \/var\/lib\/card/],
    [{ "root/etc/passwd": "" }, [], /the image already has \/etc\/passwd/],
    [{ "root/usr/card": "" }, ["--firmware", "hostname"], /hostname has no file in \/usr\/lib\/firmware/],
    [{ "root/usr/card": "" }, ["--firmware", "firmware-absent"], /firmware-absent/],
  ])
    t.match(await cairnctl(...(await build(files, ...more))), { code: 1, stderr });
});
