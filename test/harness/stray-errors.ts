// A program of its own, because tap claims the process's handlers of stray errors. It prints the supervision tree.
import { setTimeout as delay } from "node:timers/promises";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { until, Value } from "../../init/runtime/value.ts";

const logs = new LogTree();
const supervisor = new Supervisor({ logs });
const { root } = supervisor;
const strays = new Value(0);
for (const event of ["unhandledRejection", "uncaughtException"]) {
  process.on(event, (error) => {
    supervisor.stray(error);
    strays.update((count) => count + 1);
  });
}

const fault = (message) => () => {
  throw new Error(message);
};

/** Misbehaves in its first run only. */
function culprit(parent, name, misbehave) {
  let runs = 0;
  return parent.run(name, (scope) => {
    if (runs++ === 0) misbehave(scope);
    scope.done();
  });
}

const value = new Value(0);
const heard = [];
culprit(root, "rejection", () => void delay(1).then(fault("a rejection")));
culprit(root, "timer", () => setTimeout(fault("a timer"), 1));
culprit(root, "listener", (scope) => value.subscribe(scope.signal, fault("a listener")));
culprit(root, "bystander", (scope) => value.subscribe(scope.signal, (news) => heard.push(news)));
culprit(root, "setter", () => value.set(1));
culprit(root, "parent", (scope) => {
  const child = culprit(scope, "child", (own) => own.signal.addEventListener("abort", fault("an abort listener")));
  setTimeout(() => child.stop(), 1);
});
setTimeout(fault("nobody's"), 1);

await until(root.signal, strays, (count) => count >= 5);
await until(root.signal, supervisor.changed, () => supervisor.tree().every(({ state }) => state === "done"));
console.log(JSON.stringify({ tree: supervisor.tree(), heard, log: logs.read({ prefix: "", level: "debug" }) }));
