// What plugins add to `node describe` and to support archives.
import { messageOf } from "../../lib/text/errors.ts";
import { excerpt } from "../../lib/text/text.ts";
import { withDeadline } from "../runtime/clock.ts";
import { isUnder } from "../runtime/log-tree.ts";
import type { Scope } from "../runtime/scope.ts";
import { Notifier, type Watchable } from "../runtime/value.ts";
import { ROLE_SCOPE } from "./report.ts";

const LIMITS = { warnings: 4, details: 32, detailLength: 256, fileLength: 1 << 20, fileMs: 10_000 };
const FILE_NAME = /^[a-z0-9][a-z0-9.-]{0,62}$/;

/**
 * How plugins add to reports. An addition lasts until `scope` stops. Every viewer can read a status, and every operator
 * a file.
 */
export interface Reports {
  /** Adds up to 32 lines to the plugin's part of `node describe`. `read` is called for each request. */
  addStatus(scope: Scope, read: () => Readonly<Record<string, string>>): void;
  /** Shows a warning in `cluster health`, which leaves the node healthy. A node reports its first four. */
  addWarning(scope: Scope, warning: Watchable<string | undefined>): void;
  /** Tells the leader what the node uses for a key that can be rotated, as a digest of up to 256 characters. */
  addKeyProof(scope: Scope, key: string, digest: Watchable<string | undefined>): void;
  /** Adds a text of up to 1 MiB to support archives. `read` is called for each, and has 10 s. */
  addSupportFile(scope: Scope, name: string, read: (signal: AbortSignal) => Promise<string> | string): void;
}

function hold<T>({ signal }: Scope, entries: Set<T>, entry: T): void {
  signal.throwIfAborted();
  entries.add(entry);
  signal.addEventListener("abort", () => entries.delete(entry), { once: true });
}

/** If a plugin fails to report, the error is shown in place of its report, and the other plugins are unaffected. */
export class PluginReports implements Reports {
  readonly #statuses = new Set<{ runnable: string; read: Parameters<Reports["addStatus"]>[1] }>();
  readonly #files = new Set<{ name: string; read: Parameters<Reports["addSupportFile"]>[2] }>();

  readonly #warnings = new Set<Watchable<string | undefined>>();
  readonly #proofs = new Map<string, Watchable<string | undefined>>();
  readonly #changed = new Notifier();

  /** Changes whenever `warnings()` or `keyProofs()` may have. */
  get changed(): Watchable<unknown> {
    return this.#changed;
  }

  keyProofs(): Record<string, string> {
    return Object.fromEntries([...this.#proofs].map(([key, digest]) => [key, digest.get() ?? ""]));
  }

  addKeyProof(scope: Scope, key: string, digest: Watchable<string | undefined>): void {
    this.#follow(scope, digest, () => this.#proofs.delete(key));
    this.#proofs.set(key, digest);
    this.#changed.notify();
  }

  #follow({ signal }: Scope, source: Watchable<unknown>, remove: () => void): void {
    signal.throwIfAborted();
    source.subscribe(signal, () => this.#changed.notify());
    const drop = (): void => {
      remove();
      this.#changed.notify();
    };
    signal.addEventListener("abort", drop, { once: true });
  }

  warnings(): string[] {
    const texts = [...this.#warnings].flatMap((warning) => warning.get() ?? []);
    return texts.slice(0, LIMITS.warnings).map((text) => excerpt(text, LIMITS.detailLength));
  }

  addWarning(scope: Scope, warning: Watchable<string | undefined>): void {
    this.#follow(scope, warning, () => this.#warnings.delete(warning));
    this.#warnings.add(warning);
    this.#changed.notify();
  }

  addStatus(scope: Scope, read: Parameters<Reports["addStatus"]>[1]): void {
    hold(scope, this.#statuses, { runnable: scope.name, read });
  }

  addSupportFile(scope: Scope, name: string, read: Parameters<Reports["addSupportFile"]>[2]): void {
    if (!FILE_NAME.test(name)) throw new Error(`"${name}" cannot name a file: use lower-case letters, digits, . and -`);
    hold(scope, this.#files, { name: `${scope.name}.${name}`, read });
  }

  statusOf(plugin: string): Record<string, string> {
    const own = [...this.#statuses].filter(({ runnable }) => isUnder(runnable, `${ROLE_SCOPE}.${plugin}`));
    const lines = own.flatMap(({ read }) => {
      try {
        return Object.entries(read());
      } catch (error) {
        return [["error", messageOf(error)]];
      }
    });
    const cut = lines
      .slice(0, LIMITS.details)
      .map((line) => line.map((text) => excerpt(`${text}`, LIMITS.detailLength)));
    return Object.fromEntries(cut);
  }

  async *supportFiles(signal: AbortSignal): AsyncGenerator<{ name: string; text: string }> {
    for (const { name, read } of [...this.#files]) {
      const text = await withDeadline(signal, LIMITS.fileMs, name, async (limited) => read(limited)).catch(
        (error) => `This file could not be made: ${messageOf(error)}`,
      );
      yield { name, text: excerpt(text, LIMITS.fileLength) };
    }
  }
}
