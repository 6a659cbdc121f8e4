import type { Fault } from "./faults.ts";

/** The fault, if there is a cause. */
export function fault(field: string, cause: string | false | undefined): Fault[] {
  return cause ? [{ field, cause }] : [];
}

/** Checks each item of a list, unless the list is over its limit. */
export function listFaults<T>(
  field: string,
  items: readonly T[],
  limit: number,
  check: (item: T, field: string) => Fault[],
): Fault[] {
  if (items.length > limit) return fault(field, `it has ${items.length} entries; the limit is ${limit}`);
  return items.flatMap((item, index) => check(item, `${field}[${index}]`));
}

/** A fault for each field that claims what an earlier one did. A claim is a phrase, such as "the link eth0". */
export function repeats(claims: readonly (readonly [claim: string | undefined, field: string])[]): Fault[] {
  const first = new Map<string, string>();
  return claims.flatMap(([claim, field]) => {
    if (!claim) return [];
    const earlier = first.get(claim);
    if (!earlier) first.set(claim, field);
    return fault(field, earlier && `${claim} is already given at ${earlier}`);
  });
}
