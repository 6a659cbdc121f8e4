// Decides whether policies are enforced. Workers learn the decision from whether they may read the policies, so those
// of a newer version than their leader go on as before.
import { type LeaderContext, nextChange, restartOnChange, type Scope } from "cairn-os/plugin";
import {
  binding,
  keepInStep,
  type Metadata,
  namesOfSome,
  pathOf,
  READ_VERBS,
  recordEvent,
  restore,
  restoreOnChange,
  role,
  rule,
  subject,
} from "../kubernetes-client/api.ts";
import { isOnTrial, type Leadership } from "../kubernetes-cluster/api.ts";
import { NETWORK_GROUP } from "../kubernetes-names/api.ts";
import { POLICIES } from "./objects.ts";

/** The store has this key from when enforcement began until it is turned off. */
const ENFORCED = "enforced";
const LOOK_AGAIN_MS = 10_000;
const NAME = "cairn:network-policy";
const ACCESS = [
  role(NAME, [
    rule("", ["namespaces", "pods"], READ_VERBS),
    rule("networking.k8s.io", ["networkpolicies"], READ_VERBS),
  ]),
  binding(NAME, NAME, [subject("Group", NETWORK_GROUP)]),
];
const WAITING = "it was made while policies were not enforced, and enforcing it may cut traffic off";
const REMEDY =
  'check them, then run "cairnctl cluster configure kubernetes.network_policy=true", or give false to leave them unenforced';

type Context = LeaderContext<{ readonly network_policy: boolean | undefined }>;

/** Returns once the cluster has no policy. Until then, health and an event on each policy say that they wait. */
async function waitWhilePoliciesExist(scope: Scope, context: Context, { api }: Leadership): Promise<void> {
  const { signal } = scope;
  for (const told = new Set<string | undefined>(); ; await nextChange(signal, [], LOOK_AGAIN_MS)) {
    const { items } = await api.get<{ items: { metadata: Metadata }[] }>(signal, `${POLICIES}?limit=100`);
    if (items.length === 0) return;
    const names = namesOfSome(items.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`));
    if (isOnTrial(context)) scope.healthy();
    else scope.problem(`no NetworkPolicy is enforced yet, because ${names} were made while none was`, REMEDY);
    for (const { metadata } of items.filter((item) => !told.has(item.metadata.uid))) {
      const policy = { apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy", metadata };
      const message = `This policy waits for the setting kubernetes.network_policy=true: ${WAITING}`;
      await recordEvent(signal, api, policy, { type: "Warning", reason: "NotEnforced", message });
      told.add(metadata.uid);
    }
  }
}

export function governEnforcement(scope: Scope, context: Context, leadership: Leadership, isNew: boolean): void {
  let mayHaveWaiting = !isNew;
  const { store, settings } = context;
  const { api } = leadership;
  restartOnChange(
    scope,
    "enforcement",
    { sources: [settings], read: () => settings.get() },
    (own, { network_policy }) =>
      keepInStep(own, leadership, "the workers' access to NetworkPolicies", async (signal, correct) => {
        if (network_policy === false) {
          mayHaveWaiting = true;
          await correct(async () => {
            await store.change((present) => (present.has(ENFORCED) ? { remove: [ENFORCED] } : undefined));
            for (const object of ACCESS) await api.delete(signal, pathOf(object));
            return undefined;
          });
          return nextChange(signal, []);
        }
        if (!(await store.get(ENFORCED))) {
          if (mayHaveWaiting && !network_policy) await waitWhilePoliciesExist(own, context, leadership);
          await store.change(() => ({ put: { [ENFORCED]: "true" } }));
        }
        await correct(async () => void (await Promise.all(ACCESS.map((object) => restore(signal, api, object)))));
        await restoreOnChange(signal, api, ACCESS);
      }),
  );
}
