import { execFile } from "node:child_process";
import { writeFile } from "node:fs/promises";
import { promisify } from "node:util";
import { type Family, type Ruleset, removal, TABLES, transaction } from "./ruleset.ts";

/** The kernel's table, as this process last left it. */
export class Table {
  readonly #file: string;
  readonly #family: Family;
  readonly #nft: readonly [string, ...string[]];
  #loaded: Ruleset | "nothing" | undefined;

  /** Each transaction is written to `file`, so that nft never reads half of one. */
  constructor(file: string, nft: readonly [string, ...string[]] = ["nft"], family: Family = 4) {
    this.#family = family;
    this.#file = file;
    this.#nft = nft;
  }

  /** After a failure the table's state is taken as unknown, so the next call replaces it whole. */
  async load(wanted: Ruleset | "nothing"): Promise<void> {
    const before = this.#loaded;
    if (before === wanted) return;
    this.#loaded = undefined;
    const text =
      wanted === "nothing"
        ? removal(TABLES[this.#family])
        : transaction(before === "nothing" ? undefined : before, wanted, this.#family);
    if (text) {
      const [program, ...args] = this.#nft;
      await writeFile(this.#file, text);
      await promisify(execFile)(program, [...args, "--file", this.#file]);
    }
    this.#loaded = wanted;
  }
}
