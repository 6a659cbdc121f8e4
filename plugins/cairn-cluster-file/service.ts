// Serves the Settings RPCs, and runs each term's RuleController and TrialDriver.
import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { Scope } from "cairn-os/plugin";
import type { ControlPlaneHost, PrivilegedNode } from "cairn-os/plugin/control-plane";
import { type ApplyClusterRequest, type ApplyClusterResponse, SettingsRpc } from "cairn-os/plugin/messages";
import { type Call, Code, type Handlers, type Init, RpcError } from "cairn-os/plugin/rpc";
import { excerpt } from "cairn-os/plugin/text";
import { authorOf, type Curator, oncePerTerm, type Term, whileLeading } from "../curator/api.ts";
import { type Configured, configureCluster, configureNode, parseJson } from "./configure.ts";
import { exportCluster, plainRule } from "./export.ts";
import { planApply } from "./plan.ts";
import { RuleController } from "./rule-controller.ts";
import { TrialDriver } from "./trials/driver.ts";

const MAX_FAULTS = 100;

type Host = Pick<ControlPlaneHost, "settings" | "roles">;

async function applyCluster(
  host: Host,
  term: Term,
  controller: RuleController,
  { document, dryRun, planId }: ApplyClusterRequest,
  call: Call,
): Promise<Init<ApplyClusterResponse>> {
  const input = parseJson("document", document);
  const situation = { schema: host.settings, term, knownRoles: [...host.roles.keys()].sort(), signal: call.signal };
  let response: Init<ApplyClusterResponse> = {};
  await controller.store(authorOf(call), async () => {
    const plan = await planApply({ ...situation, stored: controller.rules }, input);
    if (Array.isArray(plan)) {
      response = { faults: plan.slice(0, MAX_FAULTS).map(({ path, cause }) => ({ path: excerpt(path, 1000), cause })) };
      return undefined;
    }
    const { differences, warnings, nodesWithRoleRules } = plan;
    const id = createHash("sha256")
      .update(JSON.stringify([controller.revision, differences]))
      .digest("hex");
    response = { changes: differences, warnings, nodesWithRoleRules, planId: id };
    const hasSameRules = isDeepStrictEqual(plan.rules.map(plainRule), controller.rules.map(plainRule));
    if (dryRun || (differences.length === 0 && hasSameRules && !controller.hasPlannedWork())) return undefined;
    if (planId !== "" && planId !== id && differences.length > 0) {
      throw new RpcError(
        Code.ABORTED,
        "the cluster was changed by someone else meanwhile, so nothing was applied; run it again to see the new plan",
      );
    }
    if (planId === "" && differences.some(({ rolesTaken }) => rolesTaken?.length)) {
      throw new RpcError(Code.FAILED_PRECONDITION, "this takes roles away; make a dry run, and pass its plan_id");
    }
    return plan;
  });
  return dryRun || response.faults ? response : { ...response, unfinished: await controller.catchUp() };
}

function handlersFor(
  host: Host,
  term: Term,
  controller: () => Promise<RuleController>,
  trials: () => Promise<TrialDriver>,
): Handlers<typeof SettingsRpc> {
  const { state } = term;
  return {
    describeSettings: () => ({ declarations: JSON.stringify(host.settings.root) }),

    async changeSettings(request, call) {
      let result: Configured | undefined;
      await state.change(authorOf(call), async () => {
        result = await (request.nodeId === "" ? configureCluster : configureNode)(host.settings, state, request);
        return result.differences.length > 0 ? result.change : undefined;
      });
      return { changes: result?.differences, warnings: result?.warnings };
    },

    async exportCluster() {
      const document = JSON.stringify(await exportCluster(host.settings, term, (await controller()).rules));
      await state.confirm();
      return { document };
    },

    applyCluster: async (request, call) => applyCluster(host, term, await controller(), request, call),

    getSettingsProgress: async () => (await trials()).progress(),
  };
}

export function runService(scope: Scope, curator: Curator, host: Host, node: PrivilegedNode): void {
  const controllerOf = oncePerTerm((term: Term) => RuleController.load(host.settings, term));
  const trialsOf = oncePerTerm(async (term: Term) => new TrialDriver(host.settings, term, node));
  curator.serve(scope, SettingsRpc, (term) =>
    handlersFor(
      host,
      term,
      () => controllerOf(term),
      () => trialsOf(term),
    ),
  );
  scope.run("trials", (own) =>
    whileLeading(own, curator.term, async (term, signal) => (await trialsOf(term)).run(own, signal)),
  );
  scope.run("rules", (own) =>
    whileLeading(own, curator.term, async (term, signal) => (await controllerOf(term)).run(own, signal)),
  );
}
