// The program that keeps a worker's rules as the policies have them. Its one argument is `AgentSettings` as JSON.
import { existsSync, watch } from "node:fs";
import { mkdir } from "node:fs/promises";
import { writeAtomically } from "cairn-os/plugin/files";
import { familyOf } from "cairn-os/plugin/network";
import {
  type ApiAccess,
  Collection,
  connect,
  hasStatus,
  JobHealth,
  onRequest,
  runAgentMain,
} from "../kubernetes-client/api.ts";
import { CNI_RESULTS } from "../kubernetes-worker/api.ts";
import { compile } from "./compiler.ts";
import { namespaceOf, POLICIES, podOf, policyOf } from "./objects.ts";
import { readPodLinks } from "./pod-links.ts";
import type { Ruleset } from "./ruleset.ts";
import { Table } from "./table.ts";

export interface AgentSettings {
  readonly access: ApiAccess;
  readonly prefixes: readonly string[];
  readonly transactionFile: string;
  /** Exists once the node has enforced policies. From then on, no answer of the API's opens its pods. */
  readonly enforcedFile: string;
}

const LOAD = { job: "load the rules of NetworkPolicies", pauseMs: 20 };

const following = (path: string): string => `follow ${path}, so NetworkPolicies stay as they last were`;

async function main({ access, prefixes, transactionFile, enforcedFile }: AgentSettings): Promise<void> {
  const api = await connect(access);
  const tables = prefixes.map((prefix) => ({ prefix, table: new Table(transactionFile, ["nft"], familyOf(prefix)) }));
  const loadAll = async (rulesFor: (prefix: string) => Ruleset | "nothing"): Promise<void> => {
    for (const { prefix, table } of tables) await table.load(rulesFor(prefix));
  };
  const policies = new Collection(POLICIES, policyOf);
  const [pods, namespaces] = [new Collection("/api/v1/pods", podOf), new Collection("/api/v1/namespaces", namespaceOf)];
  const health = new JobHealth([LOAD.job, following(POLICIES)]);
  let hasEnforced = existsSync(enforcedFile);
  let isRefused = false;

  const load = onRequest(health, LOAD, async () => {
    if (!policies.isListed) return isRefused ? loadAll(() => "nothing") : undefined;
    if (!hasEnforced) await writeAtomically(enforcedFile, "");
    hasEnforced = true;
    if (policies.values().length > 0 && !(pods.isListed && namespaces.isListed)) return;
    const links = await readPodLinks(CNI_RESULTS);
    const known = pods.values().filter((pod) => pod !== undefined);
    await loadAll((prefix) =>
      compile({ policies: policies.values(), pods: known, namespaces: namespaces.values() }, { prefix, links }),
    );
  });

  const follow = (collection: Pick<typeof pods, "path" | "keepFollowing">, onChange: () => void): void => {
    const job = following(collection.path);
    const changed = (): void => {
      health.succeeded(job);
      onChange();
    };
    const failed = (error: unknown): void => {
      // The leader lets workers read policies only once they are to be enforced.
      if (collection !== policies || hasEnforced || !hasStatus(error, 403)) health.failed(job, error);
      else {
        isRefused = true;
        changed();
      }
    };
    void collection.keepFollowing(new AbortController().signal, () => api, changed, failed);
  };

  await mkdir(CNI_RESULTS, { recursive: true });
  watch(CNI_RESULTS, load);
  // A cluster without policies is spared a watch of all pods from every worker.
  let followsPods = false;
  follow(policies, () => {
    load();
    if (followsPods || policies.values().length === 0) return;
    followsPods = true;
    for (const collection of [pods, namespaces]) follow(collection, load);
  });
}

runAgentMain(main);
