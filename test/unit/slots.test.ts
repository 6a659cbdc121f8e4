// Updates, trials and rollbacks, with a directory for the ESP and files for the slots.
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import t from "tap";
import { writeDelta } from "../../image/delta.ts";
import { Value } from "../../init/runtime/value.ts";
import { Esp } from "../../init/storage/esp.ts";
import { BootSlots } from "../../init/update/boot-slots.ts";
import { explainLostTrial } from "../../init/update/lost-trial.ts";
import { runTrial, whatLacks } from "../../init/update/trial.ts";
import { Updater } from "../../init/update/updater.ts";
import { FORMAT, MAGIC } from "../../lib/bundle/format.ts";
import { ENTRY_DIRECTORY, entryName, parseEntryName } from "../../lib/formats/slot-entries.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { Code } from "../../lib/rpc/status.ts";
import { inPieces, KERNEL, SYSTEM, smallBundle, unpackWithProgram } from "../harness/bundles.ts";

const keys = generateKeyPair();
const bundle = smallBundle(keys, (manifest) => ({ ...manifest, version: "3" }));
const quiet = () => {};
const scope = {
  signal: new AbortController().signal,
  log: { info: quiet, warn: quiet },
  problem: quiet,
  healthy: quiet,
  done: quiet,
};
const TWO_GOOD = ["cairn-1-a-1.efi", "cairn-2-b-2.efi"];
const ON_TRIAL = ["cairn-1-a-1.efi", "cairn-2-b-2+0-1.efi"];

/** A machine with these entries that has booted slot b, or the given one. */
function machineWith(t, names, running = "b", whyIncompatible = async (_components) => undefined) {
  const top = t.testdir({ a: "old", b: "old" });
  const directory = join(top, ENTRY_DIRECTORY);
  mkdirSync(directory, { recursive: true });
  for (const name of names) writeFileSync(join(directory, name), "old");
  const slots = new BootSlots(new Esp(top), running);
  const shutdown = { requested: new Value(undefined), request: (action) => shutdown.requested.set(action) };
  const parts = { slots, shutdown, bootId: "boot", unpack: unpackWithProgram, deviceOf: (slot) => join(top, slot) };
  let seconds = 0;
  return {
    slots,
    shutdown,
    directory,
    updater: new Updater({
      ...parts,
      trustedKeys: () => [keys.publicKey],
      whyIncompatible,
      componentsIn: async (slot) => ({ etcd: slot === "a" ? "3.4.0" : "3.5.0" }),
    }),
    load: () => slots.load(scope, async () => "it crashed"),
    entries: () => readdirSync(directory).sort(),
    read: (path) => readFileSync(join(top, path), "utf8"),
    /** Each look at the clock finds it five seconds on. */
    trial: (fitness) =>
      runTrial(scope, { slots, shutdown, fitness, uptime: () => (seconds += 5), explainLostTrial: async () => "" }),
  };
}

t.test("an entry's name carries any version, and other files are not taken for entries", async (t) => {
  for (const version of ["1", "1.4.0-rc.1", "a-b.efi", "2.failed", "1~x_"]) {
    for (const kind of ["incomplete", "untried", "tried", "good", "failed"]) {
      const entry = { generation: 12, slot: "b", version, kind };
      t.same(parseEntryName(entryName(entry)), entry);
    }
  }
  t.equal(parseEntryName("cairn-2-a-1+0-3.efi").kind, "tried");
  for (const name of ["other.efi", "cairn-1-c-1.efi", "cairn-1-a-1.failed.0a1b2c3d.tmp"])
    t.equal(parseEntryName(name), undefined);
});

t.test("an update leaves the running entry alone, and becomes bootable only when activated", async (t) => {
  const machine = machineWith(t, TWO_GOOD);
  await machine.load();
  await t.rejects(machine.updater.activate("mine", "me"), { code: Code.NOT_FOUND });
  await machine.updater.stage(scope, "mine", inPieces(bundle));
  t.same(machine.entries(), ["cairn-2-b-2.efi", "cairn-3-a-3.partial"]);
  t.same([machine.read("a"), machine.read("b")], [SYSTEM.join(""), "old"]);
  const change = await machine.updater.activate("mine", "me");
  t.same(change, { bootId: "boot", slot: "a", version: "3" });
  t.equal(machine.read(`${ENTRY_DIRECTORY}/cairn-3-a-3+1.efi`), KERNEL);
  t.same(await machine.updater.activate("mine", "me"), change, "it can be repeated");
  await t.rejects(machine.updater.stage(scope, "next", inPieces(bundle)), /shutting down/);
});

t.test("a bundle that is refused by its manifest costs nothing, not even the way back", async (t) => {
  const machine = machineWith(t, TWO_GOOD);
  await machine.load();
  await t.rejects(machine.updater.stage(scope, "", inPieces(smallBundle(generateKeyPair()))), /trusted_keys/);
  t.same([machine.entries(), machine.read("a")], [TWO_GOOD, "old"]);
  await t.rejects(machine.updater.rollBack("me", "an earlier boot"), { code: Code.ABORTED });
  t.match(await machine.updater.rollBack("me"), { slot: "a", version: "1" });
  t.same(machine.entries(), ["cairn-2-b-2.efi", "cairn-3-a-1.efi"]);
});

/** A machine that runs the first of these contents, and a delta from those to the second. */
async function machineWithDelta(t, before, after) {
  const machine = machineWith(t, TWO_GOOD);
  const [base, target, output] = ["base", "target", "output"].map((name) => join(t.testdirName, name));
  writeFileSync(base, smallBundle(keys, undefined, before));
  writeFileSync(
    target,
    smallBundle(keys, (manifest) => ({ ...manifest, version: "3" }), after),
  );
  await writeDelta({ base, target, output }, keys, { onProgress: quiet });
  writeFileSync(join(t.testdirName, "b"), Buffer.concat(before.slice(0, -1)));
  writeFileSync(join(machine.directory, TWO_GOOD[1]), before.at(-1));
  await machine.load();
  const delta = readFileSync(output);
  return { ...machine, delta, stage: (bytes = delta) => machine.updater.stage(scope, "mine", inPieces(bytes)) };
}

/** Each letter stands for one block that does not compress. */
const blocks = (letters, tail = "") =>
  Buffer.concat([
    ...[...letters].map((letter) => createHash("shake128", { outputLength: 4096 }).update(letter).digest()),
    Buffer.from(tail),
  ]);
const BEFORE = [blocks("abcd"), blocks("efg", "end"), blocks("klm", "end")];
const AFTER = [blocks("aXbc"), blocks("dgfeaa", "end"), blocks("kYm", "another end")];

t.test("a delta has only the new blocks, wherever the others have moved, and makes the whole version", async (t) => {
  const machine = await machineWithDelta(t, BEFORE, AFTER);
  t.equal(Math.floor(machine.delta.length / 4096), 2);
  await machine.stage();
  t.ok(readFileSync(join(t.testdirName, "a")).equals(Buffer.concat(AFTER.slice(0, -1))));
  t.ok(readFileSync(join(machine.directory, "cairn-3-a-3.partial")).equals(AFTER.at(-1)));
});

t.test("a delta for another build, or one that passes for a bundle, is refused and costs nothing", async (t) => {
  const machine = await machineWithDelta(t, BEFORE, AFTER);
  const relabelled = Buffer.from(machine.delta).fill(FORMAT, MAGIC.length + 3, MAGIC.length + 4);
  await t.rejects(machine.stage(relabelled), /its signature does not match/);
  writeFileSync(join(machine.directory, TWO_GOOD[1]), "another kernel");
  const message = /a delta from version 2, and this node runs another build of it; use the \.bundle/;
  await t.rejects(machine.stage(), { code: Code.INVALID_ARGUMENT, message });
  t.same([machine.entries(), machine.read("a")], [TWO_GOOD, "old"]);
});

t.test("a delta does not carry damage over from the running slot", async (t) => {
  const machine = await machineWithDelta(t, BEFORE, AFTER);
  writeFileSync(join(t.testdirName, "b"), blocks("abcdeZg", "end"));
  await t.rejects(machine.stage(), { code: Code.INVALID_ARGUMENT, message: /does not make what was signed/ });
  await t.rejects(machine.updater.activate("mine", "me"), { code: Code.NOT_FOUND });
});

const refuseEtcd = async ({ etcd }) => `etcd ${etcd} will not do`;

t.test("an update or a rollback that etcd would not survive is refused, and changes nothing", async (t) => {
  const machine = machineWith(t, TWO_GOOD, "b", refuseEtcd);
  await machine.load();
  const newer = smallBundle(keys, (manifest) => ({ ...manifest, components: { etcd: "3.7.0" } }));
  const code = Code.FAILED_PRECONDITION;
  await t.rejects(machine.updater.stage(scope, "", inPieces(newer)), { code, message: /2 is refused: etcd 3\.7\.0/ });
  await t.rejects(machine.updater.rollBack("me"), { code, message: /1 is refused: etcd 3\.4\.0/ });
  t.same([machine.entries(), machine.read("a"), machine.shutdown.requested.get()], [TWO_GOOD, "old", undefined]);
});

t.test("a bundle that breaks off leaves the next boot as it was, and a rollback says what is gone", async (t) => {
  const machine = machineWith(t, TWO_GOOD);
  await machine.load();
  await t.rejects(machine.updater.stage(scope, "mine", inPieces(bundle.subarray(0, -1))), /truncated/);
  t.same(machine.entries(), ["cairn-2-b-2.efi", "cairn-3-a-3.partial"]);
  await t.rejects(machine.updater.activate("mine", "me"), { code: Code.NOT_FOUND });
  await t.rejects(machine.updater.rollBack("me"), /overwritten by an unfinished update to version 3/);
});

t.test("one update is written at a time, and none for a leader that knows an earlier boot", async (t) => {
  const machine = machineWith(t, TWO_GOOD);
  await machine.load();
  const first = machine.updater.stage(scope, "first", inPieces(bundle));
  await t.rejects(machine.updater.stage(scope, "second", inPieces(bundle)), { code: Code.ABORTED });
  await first;
  await t.rejects(
    machine.updater.stageForLeader(scope, { ticket: "r", bootId: "earlier" }, inPieces(bundle)),
    /rebooted/,
  );
});

t.test("during a trial the way back cannot be overwritten, but can always be taken", async (t) => {
  const machine = machineWith(t, ON_TRIAL, "b", refuseEtcd);
  await machine.load();
  await t.rejects(machine.updater.stage(scope, "", inPieces(bundle)), /still on trial/);
  await machine.updater.rollBack("me");
  t.same(machine.entries(), ["cairn-1-a-1.efi", "cairn-2-b-2.failed"]);
});

t.test("a rollback wins over the passing of a trial at the same moment, whichever is first", async (t) => {
  const [rollBack, keep] = [({ updater }) => updater.rollBack("me"), ({ slots }) => slots.keepRunning()];
  for (const steps of [
    [rollBack, keep],
    [keep, rollBack],
  ]) {
    const machine = machineWith(t, ON_TRIAL);
    await machine.load();
    await Promise.all(steps.map((step) => step(machine)));
    t.same(machine.entries(), ["cairn-1-a-1.efi", "cairn-2-b-2.failed"]);
  }
});

t.test("a version that stays healthy is kept", async (t) => {
  const machine = machineWith(t, ON_TRIAL);
  await machine.trial(() => ({ lacks: undefined, timeoutSeconds: 0 }));
  t.same([machine.entries(), machine.shutdown.requested.get()], [TWO_GOOD, undefined]);
});

t.test("a version whose roles never get healthy says so and reboots", async (t) => {
  const machine = machineWith(t, ON_TRIAL);
  const lacks = whatLacks(true, ["consensus"], [{ name: "consensus", state: "starting", waitingFor: "etcd" }]);
  await machine.trial(() => ({ lacks, timeoutSeconds: 30 }));
  t.same([machine.entries(), machine.shutdown.requested.get()], [["cairn-1-a-1.efi", "cairn-2-b-2.failed"], "reboot"]);
  t.equal(machine.slots.running.failure, "it was not healthy within 30 s: consensus is not healthy (waiting for etcd)");
});

t.test("a node is fit only in its cluster, with a healthy plugin for each role", async (t) => {
  const plugins = [
    { name: "consensus", state: "healthy" },
    { name: "other", state: "off" },
  ];
  t.equal(whatLacks(true, ["consensus"], plugins), undefined);
  t.equal(whatLacks(false, ["dropped"], plugins), "it has not rejoined the cluster; it does not run the role dropped");
});

t.test("the boot after a lost trial takes that version out of the boot order, and keeps the reason", async (t) => {
  const machine = machineWith(t, ON_TRIAL, "a");
  await machine.load();
  t.same(machine.entries(), ["cairn-1-a-1.efi", "cairn-2-b-2.failed"]);
  await t.rejects(machine.updater.rollBack("me"), /version 2, which failed \(it crashed\)/);
});

t.test("where a power cut has left a slot two entries, the later one counts unless it is empty", async (t) => {
  const machine = machineWith(t, [...ON_TRIAL, "cairn-2-b-2.efi", "cairn-1-a-1.failed"]);
  writeFileSync(join(machine.directory, "cairn-2-b-2.efi"), "");
  await machine.load();
  t.same(machine.entries(), ["cairn-1-a-1.failed", "cairn-2-b-2+0-1.efi"]);
});

t.test(
  "a slot whose only entry a power cut has emptied is not offered as a way back, and can be updated",
  async (t) => {
    const machine = machineWith(t, TWO_GOOD, "a");
    writeFileSync(join(machine.directory, "cairn-2-b-2.efi"), "");
    await machine.load();
    await t.rejects(machine.updater.rollBack("me"), /version 2, which failed \(a power cut emptied its boot entry\)/);
    await machine.updater.stage(scope, "mine", inPieces(bundle));
    t.same(machine.entries(), ["cairn-1-a-1.efi", "cairn-3-b-3.partial"]);
  },
);

t.test("a lost trial is explained by the most telling trace", async (t) => {
  const died = "[ 9.1] Kernel panic - not syncing: Attempted to kill init! exitcode=0x00000100";
  for (const [lines, watchdog, cause] of [
    [[died], false, "its init crashed (exitcode=0x00000100)"],
    [["FATAL ERROR: Reached heap limit", died], false, "its init crashed: FATAL ERROR: Reached heap limit"],
    [["cairn: The system on /dev/vda3 cannot be mounted. Rebooting in 30 seconds.", died], false, "did not get as far"],
    [
      ["device-mapper: verity: 254:3: data block 7 is corrupted", "Kernel panic - not syncing: dm-verity"],
      false,
      "damaged: data block 7",
    ],
    [["Kernel panic - not syncing: Fatal exception"], true, "the kernel panicked: Fatal exception"],
    [["the previous boot ended with a fatal error: no luck"], false, "its init failed: no luck"],
    [[], true, "the watchdog reset the machine"],
    [[], false, "without a trace"],
  ]) {
    t.match(explainLostTrial(lines, watchdog), cause);
  }
});
