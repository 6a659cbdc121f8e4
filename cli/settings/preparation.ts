import { hooksNamed } from "../extensions/extensions.ts";
import type { Session } from "../session/session.ts";

/** A value for a setting or for a group of them. The path is empty for the whole tree. */
interface Given {
  readonly path: string;
  readonly value?: unknown;
}

const fieldOf = (value: unknown, name: string): unknown =>
  value instanceof Object ? Reflect.get(value, name) : undefined;

/** Lets the plugins prepare for values that are about to be set. */
export async function prepareSettings({ client }: Session, given: readonly Given[]): Promise<void> {
  const valuesOf = (wanted: string): unknown[] =>
    given
      .filter(({ path }) => path === "" || `${wanted}.`.startsWith(`${path}.`))
      .map(({ path, value }) => wanted.slice(path.length).split(".").filter(Boolean).reduce(fieldOf, value))
      .filter((value) => value !== undefined);
  for (const hook of await hooksNamed("prepareSettings")) await hook(client, valuesOf);
}

/** The same for a cluster file, also for its rules that match no node yet. */
export function prepareClusterFile(session: Session, document: unknown): Promise<void> {
  const holders = [document, fieldOf(document, "nodes")].flat();
  return prepareSettings(
    session,
    holders.map((holder) => ({ path: "", value: fieldOf(holder, "settings") })),
  );
}
