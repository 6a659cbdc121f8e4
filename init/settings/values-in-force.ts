// Keeps plugins on the values that this node has tried, while the cluster already has newer ones.
import { isDeepStrictEqual } from "node:util";
import { type Leaf, storedValue, withValues } from "../../lib/settings/storage.ts";
import type { ClusterConfiguration, ClusterView } from "../../proto/generated/index.ts";
import type { Membership } from "../membership/membership.ts";
import type { NodeFacts } from "../registry/contract.ts";
import type { Facts } from "../registry/reconciler.ts";
import type { Registry } from "../registry/registry.ts";
import { runsOn } from "../registry/settings.ts";
import { Value } from "../runtime/value.ts";

/** JSON by path. A setting with its default has no entry. */
export type Texts = Readonly<Record<string, string>>;

export type TriedLeaf = Leaf & { readonly owner: string };

export class ValuesInForce {
  /** These two are the membership's, with the values in force. */
  readonly view = new Value<ClusterView | null>(null);
  readonly facts = new Value<Facts | undefined>(undefined, isDeepStrictEqual);
  /** What the cluster has told the node. */
  told: Texts = {};
  kept: Texts;
  onTrial: Texts | undefined;
  readonly #membership: Pick<Membership, "view" | "facts">;
  readonly #registry: Registry;
  readonly #leaves: readonly TriedLeaf[];
  /** The facts that the running plugins were selected by. */
  #before: NodeFacts | undefined;

  constructor(membership: Pick<Membership, "view" | "facts">, registry: Registry, kept: Texts) {
    this.#membership = membership;
    this.#registry = registry;
    this.#leaves = [...registry.settings.leaves.values()].filter(({ setting }) => setting.trial);
    this.#before = membership.facts.get()?.node;
    this.kept = kept;
  }

  /** The settings in which these values differ from the kept ones. */
  newIn(values: Texts): TriedLeaf[] {
    return this.#leaves.filter(({ path }) => values[path] !== this.kept[path]);
  }

  /** Call it after each change. A value that no running plugin reads needs no trial, and is kept at once. */
  refresh(): void {
    const [view, facts] = [this.#membership.view.get(), this.#membership.facts.get()];
    if (facts) {
      const entries = this.#leaves.map((leaf) => [leaf.path, JSON.stringify(storedValue(facts.cluster, leaf))]);
      this.told = Object.fromEntries(entries.filter(([, text]) => text !== undefined));
      for (const { path } of this.newIn(this.told).filter((leaf) => !this.#needsTrial(leaf, facts.cluster))) {
        this.kept = this.#withTold(this.kept, path);
        this.onTrial &&= this.#withTold(this.onTrial, path);
      }
      this.#before = facts.node;
    }
    const configuration = view?.configuration && this.#overlaid(view.configuration);
    this.view.set(view && configuration && configuration !== view.configuration ? { ...view, configuration } : view);
    this.facts.set(facts && { node: facts.node, cluster: this.#overlaid(facts.cluster) });
  }

  #needsTrial({ owner, setting }: TriedLeaf, told: ClusterConfiguration): boolean {
    const [before, { plugins }] = [this.#before, this.#registry];
    if (setting.trial === "boot") return true;
    return !!before && [told, this.#overlaid(told)].some((each) => runsOn(plugins, owner, before, each));
  }

  #withTold(values: Texts, path: string): Texts {
    const entries = Object.entries({ ...values, [path]: this.told[path] });
    return Object.fromEntries(entries.filter(([, text]) => text !== undefined)) as Texts;
  }

  #overlaid(configuration: ClusterConfiguration): ClusterConfiguration {
    const inForce = this.onTrial ?? this.kept;
    const differing = this.#leaves.filter(({ path }) => inForce[path] !== this.told[path]);
    if (differing.length === 0) return configuration;
    const parsed = (text: string | undefined) => (text === undefined ? undefined : JSON.parse(text));
    return withValues(
      configuration,
      differing.map((leaf) => [leaf, parsed(inForce[leaf.path])]),
    );
  }
}
