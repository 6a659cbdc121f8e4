// How a plugin takes part in cairnctl's own commands. Its commands.ts exports these as `hooks`.
import type { Components } from "../../lib/bundle/components.ts";
import type { VersionRule } from "../../lib/bundle/version-skew.ts";
import type { Init } from "../../lib/formats/protobuf.ts";
import type { Caller, CallOptions } from "../../lib/rpc/channel.ts";
import type { ClusterClient } from "../../lib/rpc/cluster-client.ts";
import type { Method } from "../../lib/rpc/method.ts";
import type { ClusterConfiguration, Node } from "../../proto/generated/index.ts";

/** What `local up` sets up for a plugin. */
export interface LocalFeature {
  /** `local up --no-NAME` leaves the roles out. */
  readonly name: string;
  readonly optionHelp: string;
  readonly controlPlaneRoles: readonly string[];
  /** The control-plane nodes get these too if there are no workers. */
  readonly workerRoles: readonly string[];
  /** Changes the settings that a cluster of sandboxes is founded with. */
  configureSandbox?(given: Init<ClusterConfiguration> | undefined): Promise<Init<ClusterConfiguration>>;
  /** Whether a problem is one that only the operator can end, so that `local up` does not wait for that. */
  isExpected?(problem: string): boolean;
  /** A command to try next, with its purpose. */
  suggestion?(nodes: readonly Node[]): readonly [command: string, purpose: string] | undefined;
}

/** Long work on the whole cluster, which the dashboard shows as a bar and as a column of the nodes' table. */
export interface Operation {
  readonly title: string;
  readonly state: string;
  readonly hasFailed: boolean;
  /** Why it waits or has failed. */
  readonly detail: string;
  readonly done: number;
  readonly total: number;
  readonly column: string;
  /** The column's text, by node ID. */
  readonly cells: ReadonlyMap<string, string>;
}

/** An option of `image build` that chooses among releases of the plugin's programs. */
export interface ReleaseChoice {
  readonly option: string;
  readonly optionHelp: string;
  readonly releases: readonly string[];
  /** The conda-forge packages, for which each release but the usual one is among the plugin's `condaAlternatives`. */
  readonly packages: readonly string[];
}

export interface CommandHooks {
  readonly releaseChoice?: ReleaseChoice;
  readonly local?: LocalFeature;
  /** Changes the settings that a local cluster is founded with, unless it is made from a cluster file. */
  configureLocal?(
    given: Init<ClusterConfiguration> | undefined,
    cluster: { readonly roles: readonly string[]; readonly spareAddresses: string },
  ): Init<ClusterConfiguration> | undefined;
  /**
   * Runs before `configure` or `apply` changes settings. `valuesOf` gives the values, not yet checked, that the command has
   * for a setting, for the cluster or for any node.
   */
  prepareSettings?(cluster: ClusterClient, valuesOf: (path: string) => unknown[]): Promise<void>;
  /** Removes what the plugin keeps on this machine for a context. `clusterIsGone` is true after `local down`. */
  contextRemoved?(name: string, circumstances: { readonly clusterIsGone: boolean }): Promise<void>;
  /** What to tell the operator after `node network set` has given this node another address. */
  addressAdvice?(node: Node): string | undefined;
  /** The plugin's operation that is under way, if any. The dashboard asks each second. */
  operation?(cluster: Caller, call: CallOptions): Promise<Operation | undefined>;
  /** Calls whose answers go into a support archive, by the name of the file. */
  supportCalls?(): Promise<Readonly<Record<string, Method<object, object>>>>;
  /** What the operator should know before the cluster is updated to these versions. */
  updateWarnings?(cluster: Caller, components: Components): Promise<string[]>;
  /** The plugin's rule for changes of version. cairnctl applies it for nodes that are too old to do so themselves. */
  versionRule?(): Promise<VersionRule>;
}
