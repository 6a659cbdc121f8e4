/** One call on one register, such as a label. Times are the clients' own, from one monotonic clock. */
export interface Operation {
  register: string;
  kind: "read" | "write";
  value: string;
  /** For a conditional write: the value that it required. */
  base?: string;
  began: number;
  ended: number;
  /** A write that was neither acknowledged nor refused may take effect at any later time, or never. */
  outcome: "done" | "unknown";
}

/** What every register holds before its first write. */
export const INITIAL = "";

const describe = ({ kind, value, began, ended }: Operation): string =>
  `${kind} of "${value}" at ${Math.round(began)}-${Math.round(ended)} ms`;

/** For each time, the latest beginning of any of the `facts` that had ended by then. */
function latestKnown(facts: { ended: number; since: number; by: Operation }[]) {
  const sorted = facts.toSorted((a, b) => a.ended - b.ended);
  for (const [index, fact] of sorted.entries()) {
    const before = sorted[index - 1];
    if (before && before.since > fact.since) sorted[index] = { ...before, ended: fact.ended };
  }
  return (time: number) => sorted.findLast(({ ended }) => ended < time);
}

function registerViolations(register: string, operations: Operation[]): string[] {
  const initial: Operation = { register, kind: "write", value: INITIAL, began: -2, ended: -1, outcome: "done" };
  const writes = [initial, ...operations.filter(({ kind }) => kind === "write")];
  const reads = operations.filter(({ kind }) => kind === "read");
  const byValue = new Map<string, Operation[]>();
  for (const write of writes) byValue.set(write.value, [...(byValue.get(write.value) ?? []), write]);
  const sourcesOf = (read: Operation) => (byValue.get(read.value) ?? []).filter(({ began }) => began < read.ended);

  // A write is known to have taken effect once it is acknowledged, or once a read has shown a value that only it wrote.
  const effective = new Map(writes.map((write) => [write, write.outcome === "done" ? write.ended : Infinity]));
  const facts = writes
    .filter(({ outcome }) => outcome === "done")
    .map((by) => ({ ended: by.ended, since: by.began, by }));
  for (const read of reads) {
    const [source, ...others] = sourcesOf(read);
    if (!source || others.length > 0) continue;
    effective.set(source, Math.min(effective.get(source), read.ended));
    facts.push({ ended: read.ended, since: source.began, by: read });
  }
  const knownBy = latestKnown(facts);

  const violations = reads.flatMap((read) => {
    const sources = sourcesOf(read);
    if (sources.length === 0) return [`${describe(read)} shows what was never written, or was refused`];
    const known = knownBy(read.began);
    if (sources.some((source) => effective.get(source) >= known.since)) return [];
    const fault = known.by.kind === "write" ? "an acknowledged write was lost" : "reads went backwards";
    return [`${fault}: ${describe(read)} came after ${describe(known.by)}`];
  });
  const fromBase = new Map<string, Operation>();
  for (const write of writes.filter((each) => each.base !== undefined && effective.get(each) < Infinity)) {
    const rival = fromBase.get(write.base);
    if (rival) violations.push(`a stale write landed: ${describe(rival)} and ${describe(write)} had the same base`);
    fromBase.set(write.base, write);
  }
  return violations.map((violation) => `${register}: ${violation}`);
}

/** Everything in a history that no single, correct copy of the data could have answered. */
export function violationsIn(history: readonly Operation[]): string[] {
  const registers = new Set(history.map(({ register }) => register));
  return [...registers].flatMap((name) =>
    registerViolations(
      name,
      history.filter(({ register }) => register === name),
    ),
  );
}
