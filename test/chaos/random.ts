import { createHash } from "node:crypto";

/** Choices that follow from a seed and a name alone, so that one user's draws do not shift another's. */
export function chooser(seed: number, name: string) {
  let draws = 0;
  const below = (limit: number): number =>
    createHash("sha256").update(`${seed} ${name} ${draws++}`).digest().readUInt32BE() % limit;
  return { below, among: <T>(options: readonly T[]): T => options[below(options.length)] };
}

export type Chooser = ReturnType<typeof chooser>;
