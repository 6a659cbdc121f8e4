// Judges a request to install, from an operator or from the parameters, and carries it out.

import { holdsData } from "../../lib/disks/content.ts";
import type { Init } from "../../lib/formats/protobuf.ts";
import { parametersFaults } from "../../lib/parameters/checks.ts";
import { Code, RpcError, refuseFaults } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { type Disk, type InstallProgress, type InstallRequest, NodeParameters } from "../../proto/generated/index.ts";
import { chooseDisks, diskText, planInstall, refusal } from "../disks/choice.ts";
import type { Machine } from "../machine/machine.ts";
import { listDisks } from "../observability/disk-list.ts";
import { sleep } from "../runtime/clock.ts";
import type { Scope } from "../runtime/scope.ts";
import { Value, watch } from "../runtime/value.ts";
import type { OwnShutdown } from "../shutdown/own-shutdown.ts";
import type { Esp } from "../storage/esp.ts";
import { RESET_PARAMETERS_PATH } from "../storage/sources/parameter-sources.ts";
import type { Storage } from "../storage/storage.ts";
import { install } from "./installer.ts";

/** Lets the last response leave before the API stops. */
export const ANSWER_MS = 1000;

export interface InstallParts {
  readonly machine: Machine;
  readonly storage: Pick<Storage<unknown>, "settings" | "complete" | "checkFitness" | "progress">;
  readonly esp: Esp;
  readonly goDown: OwnShutdown;
}

export class InstallService {
  /** What the machine does now. Undefined unless an install is under way or has succeeded. */
  readonly step = new Value<string | undefined>(undefined);

  /** An install lasts as long as `scope`, and not only as long as its call. */
  constructor(
    private readonly scope: Scope,
    private readonly parts: InstallParts,
  ) {}

  async *install(request: InstallRequest, signal: AbortSignal): AsyncGenerator<Init<InstallProgress>> {
    const parameters = await this.#check(request.parameters);
    const plan = await this.#plan(request.disks.length > 0 ? request.disks : selectorsIn(parameters));
    yield plan;
    if (request.dryRun) return;
    if (request.planId && request.planId !== plan.planId)
      throw refusal("the disks have changed since the plan was made; try again");
    const used = plan.disks.find(holdsData);
    if (used && !request.planId && !parameters.install?.erase)
      throw refusal(`${diskText(used)} holds data, and nobody has agreed to erase it`);
    const progress = new Value<{ steps: string[]; isOver: boolean }>({ steps: [], isOver: false });
    const outcome = this.#carryOut(plan.disks, parameters, (step) =>
      progress.update(({ steps }) => ({ steps: [...steps, step], isOver: false })),
    );
    outcome.catch(() => {}).finally(() => progress.update(({ steps }) => ({ steps, isOver: true })));
    let told = 0;
    for await (const { steps, isOver } of watch(signal, progress)) {
      while (told < steps.length) yield { step: steps[told++] };
      if (isOver) return await outcome;
    }
  }

  async #check(given: NodeParameters | null): Promise<NodeParameters> {
    const { storage } = this.parts;
    if (!given) throw new RpcError(Code.INVALID_ARGUMENT, "parameters: missing");
    const parameters = storage.complete(given);
    refuseFaults(
      parametersFaults(parameters, await storage.settings()).map(({ field, cause }) => `parameters.${field}: ${cause}`),
    );
    try {
      storage.checkFitness(parameters);
    } catch (error) {
      throw refusal(messageOf(error));
    }
    return parameters;
  }

  async #plan(selectors: readonly string[]): Promise<{ disks: Disk[]; planId: string }> {
    const { machine } = this.parts;
    this.#refuseSecond();
    const disks = await listDisks(this.scope, machine);
    if (machine.bootMedium) return planInstall(disks, selectors);
    const own = disks.filter(({ boot }) => boot).map((disk) => ({ ...disk, boot: false }));
    try {
      for (const selector of selectors) chooseDisks(own, selector, selectors.length);
    } catch {
      throw refusal(
        "the machine has started from its own disk, and needs only its parameters. To install on another, start it from the ISO",
      );
    }
    return { disks: [], planId: "" };
  }

  #refuseSecond(): void {
    if (this.step.get()) throw refusal(`an install is under way: ${this.step.get()}`);
  }

  async #carryOut(disks: Disk[], given: NodeParameters, tell: (step: string) => void): Promise<void> {
    const [{ scope }, { machine, esp, goDown }] = [this, this.parts];
    const onStep = (step: string): void => {
      scope.log.info("%s", step);
      this.step.set(step);
      tell(step);
    };
    const parameters = NodeParameters.encode(Object.assign(NodeParameters.create(given), { install: null }));
    this.#refuseSecond();
    onStep(disks.length > 0 ? `Installing on ${disks.map(diskText).join(" and ")}` : "Taking the parameters");
    try {
      if (disks.length === 0) return await esp.write(RESET_PARAMETERS_PATH, parameters);
      await install(scope, { machine, disks, parameters, onStep });
    } catch (error) {
      this.step.set(undefined);
      throw error;
    }
    onStep("Rebooting from the disk");
    sleep(scope.signal, ANSWER_MS).then(
      () => goDown("reboot", "the system is installed"),
      () => {},
    );
  }
}

function selectorsIn({ install }: NodeParameters): string[] {
  return install ? [install.disk, install.mirror].filter(Boolean) : [];
}
