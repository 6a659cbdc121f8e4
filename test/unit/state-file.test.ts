import { mkdir, readdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { Directories } from "../../init/storage/directories.ts";
import { DamagedStateError, NewerFormatError, StateFile } from "../../init/storage/state-file.ts";
import { NodeParameters } from "../../proto/generated/index.ts";

const fileIn = (directory, version = 1) => new StateFile(join(directory, "state"), NodeParameters, version);

t.test("a state file is absent until written, is private, and holds the last of concurrent writes", async (t) => {
  const file = fileIn(t.testdir());
  t.equal(await file.read(), undefined);
  await Promise.all(["a", "b", "c"].map((hostname) => file.write({ hostname })));
  t.equal((await file.read()).hostname, "c");
  t.equal((await stat(file.path)).mode & 0o777, 0o600);
  await file.remove();
  t.equal(await file.read(), undefined);
});

t.test("any changed byte, any cut and anything but a file is damage, never absence", async (t) => {
  const file = fileIn(t.testdir());
  await file.write({ hostname: "a" });
  const whole = await readFile(file.path);
  for (const at of whole.keys()) {
    for (const bytes of [whole.subarray(0, at), whole.map((byte, index) => (index === at ? byte ^ 1 : byte))]) {
      await writeFile(file.path, bytes);
      t.ok((await file.read().catch((error) => error)) instanceof DamagedStateError);
    }
  }
  await file.remove();
  await mkdir(file.path);
  await t.rejects(file.read(), /state is damaged: it is not a plain file/);
});

t.test("an older format is read, and a newer one is refused as such", async (t) => {
  const directory = t.testdir();
  await fileIn(directory, 2).write({ hostname: "a" });
  t.equal((await fileIn(directory, 3).read()).hostname, "a");
  const error = await fileIn(directory)
    .read()
    .catch((error) => error);
  t.ok(error instanceof NewerFormatError);
  t.match(error.message, "has format 2, but this version of Cairn reads only up to format 1");
});

t.test("a field from a newer version survives a read, a change and a write", async (t) => {
  const file = fileIn(t.testdir());
  const field100 = Buffer.from([0xa0, 0x06, 0x2a]);
  await file.write(NodeParameters.decode(field100));
  await file.write(Object.assign(await file.read(), { hostname: "a" }));
  t.ok(NodeParameters.encode(await file.read()).includes(field100));
});

t.test("a write removes what its own cut-off writes left, and nothing else", async (t) => {
  const directory = t.testdir({ "state.0123abcd.tmp": "", "other.0123abcd.tmp": "" });
  await fileIn(directory).write({});
  t.same(await readdir(directory), ["other.0123abcd.tmp", "state"]);
});

t.test("a first boot that was cut off leaves no trace of use, but any other file is one", async (t) => {
  const data = t.testdir({ "lost+found": {}, node: { "node.0123abcd.tmp": "" } });
  const directories = new Directories(data, join(data, "run"));
  t.same(await directories.tracesOfUse(), []);
  await writeFile(join(data, "lost+found/#12"), "");
  t.same(await directories.tracesOfUse(), [join(data, "lost+found/#12")]);
  await t.rejects(directories.plugin("../node"), /cannot name a plugin's directory/);
});
