import t from "tap";
import { rebootDelaySeconds } from "../../init/boot/fatal-errors.ts";
import { platformOf } from "../../init/machine/detect.ts";
import { unmountOrder } from "../../init/machine/mounts.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Shutdown } from "../../init/shutdown/shutdown.ts";
import { parseMountPoints } from "../../lib/files/mount-table.ts";

const never = () => new Promise(() => {});
/** Every deadline passes as soon as nothing else can happen. */
const impatient = {
  now: () => 0,
  after(_ms, action) {
    const timer = setImmediate(action);
    return () => clearImmediate(timer);
  },
};

t.test("a shutdown reaches its end though every step hangs or fails, and the first request wins", async (t) => {
  const logs = new LogTree();
  const action = await new Promise((halt) => {
    const shutdown = new Shutdown({
      machine: { endProcesses: async () => false, releaseFileSystems: never, halt },
      supervisor: { stop: async () => ["role.a"] },
      terminal: { print() {}, flush: never },
      logs,
      clock: impatient,
    });
    shutdown.stopPluginsWith(never);
    t.same([shutdown.request("reboot", "asked"), shutdown.request("poweroff", "asked again")], [true, false]);
  });
  t.equal(action, "reboot");
  t.same(
    logs.read({ prefix: "", level: "warn" }).map(({ message }) => message),
    [
      "gave up stopping the plugins after 300 s",
      "role.a is stuck; going on without it",
      "killing the processes that ignored SIGTERM",
      "ending the remaining processes failed: some outlived SIGKILL",
      "gave up unmounting after 30 s",
    ],
  );
});

t.test("only a planned reboot uses kexec, and any failure on the way leaves it to the firmware", async (t) => {
  const [works, fails] = [async () => {}, () => Promise.reject(new Error("no"))];
  for (const [action, planned, shortcut, first] of [
    ["reboot", true, async () => works, "kexec"],
    ["reboot", false, async () => works, "reboot"],
    ["poweroff", true, async () => works, "poweroff"],
    ["reboot", true, fails, "reboot"],
    ["reboot", true, never, "reboot"],
    ["reboot", true, async () => fails, "reboot"],
    ["reboot", true, async () => never, "reboot"],
  ]) {
    const halts = [];
    await new Promise((resolve) => {
      const halt = (how) => {
        halts.push(how);
        if (how === "kexec") throw new Error("the kernel refused");
        resolve();
      };
      const shutdown = new Shutdown({
        machine: { endProcesses: async () => true, releaseFileSystems: async () => [], halt },
        supervisor: { stop: async () => [] },
        terminal: { print() {}, flush: works },
        logs: new LogTree(),
        clock: impatient,
      });
      shutdown.skipFirmwareWith(new AbortController().signal, shortcut);
      shutdown.request(action, "asked", { planned });
    });
    t.same(halts, [...new Set([first, action])]);
  }
});

t.test("a shutdown unmounts what may hold a disk, newest first", async (t) => {
  const points = ["/", "/proc", "/run", "/dev/pts", "/data", "/var", "/run/pod\\040a", "/data/volume"];
  const table = points.map((point) => `source ${point} type rw 0 0\n`).join("");
  t.same(unmountOrder(parseMountPoints(table)), ["/data/volume", "/run/pod a", "/var", "/data"]);
});

t.test("fatal errors in a row delay the reboot more and more, up to five minutes", async (t) => {
  t.same([1, 2, 3, 7, 5000].map(rebootDelaySeconds), [5, 10, 20, 300, 300]);
});

t.test("init runs only as PID 1 of a Cairn boot or a Cairn sandbox", async (t) => {
  const [first, other] = ["pid:[4026531836]", "pid:[4026532999]"];
  const [boot, sandbox] = [{ CAIRN_BOOT_DISK: "vda" }, { container: "cairn-sandbox" }];
  const kind = (pid, pidNamespace, env) => platformOf({ pid, pidNamespace, env })?.kind ?? "refused";
  t.same([kind(1, first, boot), kind(1, other, sandbox)], ["hardware", "sandbox"]);
  const elsewhere = [kind(2, first, boot), kind(2, other, sandbox), kind(1, other, boot), kind(1, first, sandbox)];
  t.same(elsewhere, Array(4).fill("refused"));
});
