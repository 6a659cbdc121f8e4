import { existsSync, readFileSync } from "node:fs";
import { setImmediate as nextTurn } from "node:timers/promises";
import t from "tap";
import { sleep } from "../../init/runtime/clock.ts";
import { LogTree, MAX_LINE } from "../../init/runtime/log-tree.ts";
import { execute, runProcess } from "../../init/runtime/processes.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { runProgram } from "../../plugins/kubernetes-client/programs.ts";
import { pending } from "../harness/supervision.ts";

const shell = (script, more = {}) => ({ command: "sh", args: ["-c", script], ...more });

function setUp(t) {
  const logs = new LogTree();
  const supervisor = new Supervisor({ logs });
  t.teardown(() => supervisor.stop());
  const entries = () => logs.read({ prefix: "", level: "debug" });
  return { supervisor, root: supervisor.root, entries, lines: () => entries().map(({ message }) => message) };
}

async function eventually(condition) {
  for (const deadline = AbortSignal.timeout(60_000); !condition(); ) await sleep(deadline, 10);
}

/** An orphan stays a zombie where the host's own init does not reap. */
function isDead(pid) {
  try {
    return /\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return true;
  }
}

t.test("a program gets its input, its arguments as they are, and only the environment given", async (t) => {
  const { root } = setUp(t);
  t.strictSame(await execute(root, "cat", [], { input: "héllo" }), { code: 0, stdout: "héllo", stderr: "" });
  t.equal((await execute(root, "echo", ["$HOME; *"])).stdout, "$HOME; *\n");
  t.match((await execute(root, "env", [], { env: { A: "1" } })).stdout, /^PATH=[^\n]+\nA=1\n$/);
  t.equal((await execute(root, "true", [], { input: Buffer.alloc(4 << 20) })).code, 0);
});

t.test("a failure names the program, how it ended and what it said", async (t) => {
  const { root } = setUp(t);
  const failing = ["-c", "echo no disk >&2; exit 3"];
  await t.rejects(execute(root, "sh", failing), { message: "sh exited with status 3: no disk" });
  await t.rejects(execute(root, "sh", ["-c", "kill -9 $$"]), { message: "sh was killed by SIGKILL" });
  await t.rejects(execute(root, "/no/such", []), /cannot run \/no\/such: .*no such file or directory/);
  await t.rejects(runProcess(root, { command: "/no/such" }), /cannot run \/no\/such/);
  t.equal((await execute(root, "sh", failing, { accept: [3] })).code, 3);
});

t.test("output past the limit is an error, never a shortened result", async (t) => {
  await t.rejects(execute(setUp(t).root, "head", ["-c", "17M", "/dev/zero"]), /head wrote more than the limit/);
});

t.test("a daemon's output is logged line by line, and even a clean exit is a failure", async (t) => {
  const { root, lines } = setUp(t);
  const script = String.raw`printf '50%%s\r\n\n'; head -c 1000000 /dev/zero | tr '\0' x; printf '\nlast'`;
  await t.rejects(runProcess(root, shell(script)), { message: "sh exited with status 0: last" });
  t.strictSame(lines(), ["50%s", `${"x".repeat(MAX_LINE)} [cut]`, "last"]);
});

t.test("a parser sets levels and drops lines, and a line that it chokes on is logged as it is", async (t) => {
  const { root, entries } = setUp(t);
  const input = '{"level":"warn","message":"slow","fields":{"ms":9}}\nnull\npanic: oh\n';
  await t.rejects(runProcess(root, { command: "cat", input, parse: (line) => JSON.parse(line) ?? undefined }));
  t.strictSame(
    entries().map(({ level, message, fields }) => [level, message, fields]),
    [
      ["warn", "slow", '{"ms":9}'],
      ["info", "panic: oh", ""],
    ],
  );
});

t.test("a killed daemon is started again, and the tree shows only its new process", async (t) => {
  const { root, supervisor } = setUp(t);
  const pids = [];
  root.run("a", (scope) => runProcess(scope, shell("exec sleep 600", { onStart: (pid) => pids.push(pid) })));
  await eventually(() => pids.length === 1);
  process.kill(pids[0], "SIGKILL");
  await eventually(() => pids.length === 2);
  t.match(supervisor.tree(), [{ restarts: 1, lastError: "sh was killed by SIGKILL" }]);
  t.strictSame(supervisor.tree()[0].pids, [pids[1]]);
  t.strictSame(
    pids.map((pid) => supervisor.ownsProcess(pid)),
    [false, true],
  );
});

t.test("a stop sends SIGTERM, keeps the last words, and ends the daemon's own children", async (t) => {
  const { root, lines } = setUp(t);
  const script = "trap 'echo bye; exit' TERM; sleep 600 & echo $!; wait";
  const child = root.run("a", (scope) => runProcess(scope, shell(script)));
  await eventually(() => lines().length > 0);
  t.equal(await child.stop(), true);
  t.equal(lines()[1], "bye");
  await eventually(() => isDead(lines()[0]));
});

const deaf = "trap '' TERM; echo $$; exec sleep 600";

t.test("a daemon that ignores SIGTERM is killed after its grace, and before the clean-up", async (t) => {
  const { root, lines } = setUp(t);
  let aliveAtCleanUp;
  const child = root.run("a", (scope) => {
    scope.defer(() => (aliveAtCleanUp = existsSync(`/proc/${lines()[0]}`)));
    runProcess(scope, shell(deaf, { graceMs: 50 })).catch(() => {});
    scope.done();
  });
  await eventually(() => lines().length > 0);
  t.equal(await child.stop(), true);
  t.equal(aliveAtCleanUp, false);
});

t.test("a stuck runnable's process is killed at the deadline", async (t) => {
  const { root, lines } = setUp(t);
  const stuck = (scope) => runProcess(scope, shell(deaf, { graceMs: 600_000 })).catch(() => pending().promise);
  const child = root.run("a", stuck, { stopDeadlineMs: 50 });
  await eventually(() => lines().length > 0);
  t.equal(await child.stop(), false);
  await eventually(() => isDead(lines()[0]));
});

t.test("a daemon that floods its output gets a bounded share of each turn of the event loop", async (t) => {
  const { root } = setUp(t);
  let bytes = 0;
  const parse = (line) => void (bytes += line.length);
  root.run("a", (scope) => runProcess(scope, { command: "yes", args: ["y".repeat(20)], parse }));
  let most = 0;
  for (let before = 0; bytes < 20e6; before = bytes) {
    await nextTurn();
    most = Math.max(most, bytes - before);
  }
  t.ok(most <= 256 * 1024, `at most ${most} bytes in one turn`);
});

const GO_PANIC = `I0101 00:00:00.000000 7 sync.go:1] all is well
panic: runtime error: invalid memory address or nil pointer dereference [recovered]
\tpanic: runtime error: invalid memory address or nil pointer dereference
[signal SIGSEGV: segmentation violation code=0x1 addr=0x10 pc=0x2a]

goroutine 312 [running]:
example.test/pods.(*manager).resize(0xc000, {0x1, 0x2})
\texample.test/pods/manager.go:71 +0x1d
panic({0x3, 0x4})
\truntime/panic.go:792 +0x132
created by example.test/pods.Start in goroutine 1
\texample.test/pods/workers.go:9 +0x3b
`;
const printing = (input, end = "exit 2") => shell(`cat >&2; ${end}`, { input });

t.test("a crash is reported by its cause, and not by the last line of its stack", async (t) => {
  const { root } = setUp(t);
  const cause = "panic: runtime error: invalid memory address or nil pointer dereference [recovered]";
  const message = `sh exited with status 2: ${cause}`;
  await t.rejects(runProcess(root, printing(GO_PANIC, "echo more output; exit 2")), new Error(message));
  await t.rejects(execute(root, "sh", printing("").args, { input: GO_PANIC }), new Error(message));
  await t.rejects(runProcess(root, printing(GO_PANIC, "kill -TERM $$")), { message: `SIGTERM: ${cause}` });
  await t.rejects(runProcess(root, { command: process.execPath, args: ["-e", "fs.readFileSync('/no/such')"] }), {
    message: /status 1: Error: ENOENT: no such file or directory, open '\/no\/such'$/,
  });
});

t.test("a stack trace that a program outlived is not taken for the cause of its end", async (t) => {
  const { root } = setUp(t);
  await t.rejects(runProcess(root, printing(`${GO_PANIC}the port is taken\n`)), { message: /2: the port is taken$/ });
  await t.rejects(runProcess(root, printing(GO_PANIC, "kill -KILL $$")), { message: /killed by SIGKILL$/ });
});

t.test("a program of Kubernetes is first probed when it has printed, and a silent one is probed too", async (t) => {
  const { root, lines } = setUp(t);
  const seen = {};
  for (const [name, script] of Object.entries({ talking: "sleep 0.2; echo serving", silent: "true" })) {
    const probe = async () => (seen[name] ??= lines().includes("serving"));
    root.run(name, (scope) => runProgram(scope, shell(`${script}; exec sleep 600`, { probe })));
  }
  await eventually(() => "talking" in seen && "silent" in seen);
  t.equal(seen.talking, true);
});
