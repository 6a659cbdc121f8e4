import type { Network } from "../../proto/generated/index.ts";
import { systemClock } from "../runtime/clock.ts";
import { execute } from "../runtime/processes.ts";
import type { Scope } from "../runtime/scope.ts";
import { changes, Notifier, Value, type Watchable } from "../runtime/value.ts";
import { commandsFor } from "./commands.ts";
import { clientsFor, DhcpClients } from "./dhcp.ts";
import type { Leases } from "./lease.ts";
import { KnownLinks } from "./link-facts.ts";
import { runMonitor } from "./monitor.ts";
import { OBSERVE, type Observed, parseObserved } from "./observed.ts";
import { type Plan, planNetwork } from "./plan.ts";
import { expectedLeases, type NetworkStatus, shortfalls, statusOf } from "./status.ts";

/** At boot, drivers and carriers normally take this long at most, and are no problem until then. */
const PATIENCE_MS = 10_000;
/** A DHCP client that is still within its own time to get a lease extends that wait, up to this much. */
const LONGEST_PATIENCE_MS = 60_000;
const RETRY_MS = 5000;

/** The settings that have been applied, as far as the kernel accepted them. */
export interface Applied {
  readonly network: Network | null;
  /** When they took effect, by `performance.now()`. */
  readonly since: number;
  readonly refusal: string | undefined;
}

/** What the reconciler reads and writes. It outlives a restart, so that a restart forgets nothing it must undo. */
export interface LinksState {
  readonly network: Watchable<Network | null>;
  readonly hostname: Watchable<string>;
  readonly sandbox: boolean;
  readonly plan: Value<Plan>;
  readonly leases: Value<Leases>;
  readonly status: Value<NetworkStatus>;
  readonly applied: Value<Applied | undefined>;
}

/** Runs commands, then reads the kernel's state, in one process. A command that fails does not stop the others. */
async function applyAndObserve(
  scope: Scope,
  commands: readonly string[],
  sandbox: boolean,
): Promise<{ observed: Observed; refusal: string | undefined }> {
  const input = `${[...commands, ...OBSERVE].join("\n")}\n`;
  const args = ["-json", "-details", "-force", "-batch", "-"];
  const { stdout, stderr } = await execute(scope, "ip", args, { input, accept: [0, 1, 2] });
  const [, said = "", line] = /^(.*?)\s*Command failed -:(\d+)/s.exec(stderr) ?? [];
  const command = commands[Number(line) - 1];
  if (!command && stderr.trim() && !stdout.trim()) throw new Error(`ip cannot list the links: ${stderr.trim()}`);
  if (line && !command) throw new Error(`ip cannot list the links: ${said}`);
  const refusal = command && `the kernel refused "ip ${command}": ${said.replace(/\s+/g, " ")}`;
  return { observed: parseObserved(stdout, sandbox), refusal };
}

/** Keeps the kernel's links as the settings say, looking again after each netlink event. */
export async function runLinks(scope: Scope, state: LinksState): Promise<void> {
  const events = new Notifier();
  const wake = (): void => events.notify();
  const patient = new Value(true);
  const clients = new DhcpClients(scope, state.leases);
  const known = new KnownLinks();
  const listed = (): boolean => Boolean(state.network.get()?.interfaces.length);
  let foreign = new Set<string>();
  let cancelRetry = (): void => {};
  const carriersAreDue = new Value(false);
  scope.defer(systemClock.after(LONGEST_PATIENCE_MS, () => patient.set(false)));
  scope.defer(() => cancelRetry());
  // Pods' links come and go all day, so each causes one look at the kernel's state, and its later events none.
  scope.run("monitor", (monitor) => runMonitor(monitor, (link) => void (foreign.has(link ?? "") || wake())));

  /** Runs commands until the kernel matches the plan or they make no progress. Returns what blocks them. */
  const converge = async (first: readonly string[]): Promise<{ observed: Observed; blocked?: string }> => {
    const tried = new Set<string>();
    for (let commands = first; ; ) {
      const { observed: bare, refusal } = await applyAndObserve(scope, commands, state.sandbox);
      const observed = await known.addTo(scope, bare, state.network.get());
      const plan = planNetwork(state.network.get(), observed, state.leases.get(), state.plan.get());
      state.plan.set(plan);
      const expected = patient.get() ? expectedLeases(plan, observed, listed(), clients.overdue.get()) : [];
      state.status.set(statusOf(plan, observed, expected));
      await clients.keep(clientsFor(plan, observed, state.hostname.get()));
      commands = commandsFor(plan, observed);
      if (commands.length === 0) return { observed };
      const batch = commands.join("; ");
      if (tried.has(batch) || (batch === resting?.batch && systemClock.now() < resting.until)) {
        const blocked = refusal ?? resting?.blocked ?? `"ip ${commands[0]}" had no effect`;
        if (tried.has(batch)) resting = { batch, blocked, until: systemClock.now() + RETRY_MS };
        return { observed, blocked };
      }
      tried.add(batch);
      scope.log.info("ip %s", batch);
    }
  };
  /** A refused batch causes events of its own, which must not set it off again at once. */
  let resting: { batch: string; blocked: string; until: number } | undefined;

  let first = ["link set dev lo up"];
  const sources = [events, patient, carriersAreDue, clients.overdue, state.network, state.hostname, state.leases];
  for await (const _ of changes(scope.signal, ...sources)) {
    const network = state.network.get();
    const { observed, blocked } = await converge(first);
    state.applied.update((before) => {
      const since = before?.network === network && before.refusal === blocked ? before.since : systemClock.now();
      return { network, since, refusal: blocked };
    });
    // The time counts from when the links were raised, however long a slow machine took to get there.
    if (first.length > 0) scope.defer(systemClock.after(PATIENCE_MS, () => carriersAreDue.set(true)));
    first = [];
    const plan = state.plan.get();
    const ours = (name: string): boolean => plan.links.some((link) => link.name === name);
    foreign = new Set(observed.links.flatMap(({ name, kind }) => (kind === "ethernet" || ours(name) ? [] : [name])));
    cancelRetry();
    if (blocked) cancelRetry = systemClock.after(RETRY_MS, wake);

    const overdue = clients.overdue.get();
    if (carriersAreDue.get() && expectedLeases(plan, observed, false, overdue).length === 0) patient.set(false);
    const waiting = shortfalls(plan, observed, listed(), overdue);
    if (blocked || (waiting.length > 0 && !patient.get())) scope.problem([blocked ?? [], waiting].flat().join("; "));
    else if (waiting.length === 0 && (state.status.get().externalAddress || !patient.get())) scope.healthy();
  }
}
