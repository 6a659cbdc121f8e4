import type { Command } from "commander";
import { messageOf } from "../../../lib/text/errors.ts";
import { LocalCluster } from "../../../local/cluster.ts";
import { BRIDGE } from "../../../local/fabric/fabric.ts";
import { loadContext } from "../../contexts/contexts.ts";
import { admit, bootMachine, identify, type LocalNode, waitForRegistration } from "../../local-clusters/enrolment.ts";
import { type OutputOptions, show } from "../../output/output.ts";
import { interruptibly, progress } from "../../output/terminal.ts";
import { GaveUp, type Patience } from "../../output/waiting.ts";
import { chosenClusterName } from "../../session/chosen-cluster.ts";
import type { GlobalOptions } from "../../session/global-options.ts";
import { invite } from "../../session/registration.ts";
import { openSession, type Session } from "../../session/session.ts";
import { readParametersAndWarn } from "../../settings/parameters-file.ts";
import { type HardwareFlags, withHardware } from "./hardware.ts";
import { STEP_MS } from "./up.ts";

/**
 * The wait is short with the user's own parameters, because those may never get the node registered, and a node whose
 * API is up registers within moments.
 */
const DOUBTFUL_REGISTRATION_MS = { qemu: 60_000, sandbox: 10_000 };

interface AddFlags extends OutputOptions, HardwareFlags {
  params?: string | false;
  approve: boolean;
  wait?: number;
}

async function enrol(session: Session, node: LocalNode, approve: boolean, registration: Patience, admission: Patience) {
  try {
    await waitForRegistration(session, node, registration);
  } catch (error) {
    if (approve || !(error instanceof GaveUp)) throw error;
    return progress(`${node.name} keeps trying; ${messageOf(error)}`);
  }
  if (approve) await admit(session, node, admission);
  else progress(`${node.name} has registered. "cairnctl node approve ${node.hostname}" lets it in.`);
}

/** Nothing says what node the machine will be, so it is not waited for. */
async function addWithoutParameters(cluster: LocalCluster, flags: AddFlags): Promise<void> {
  const { name, endpoint, address } = await withHardware(flags, (hardware) => cluster.addMachine(hardware));
  show(flags.output, { machine: name, endpoint, address }, () => name);
  progress(
    `${name} has power, and its API will be at ${endpoint}. "cairnctl local console ${name}" shows its console.`,
  );
}

export async function add(flags: AddFlags, command: Command): Promise<void> {
  const { params, approve, wait, output } = flags;
  const own = typeof params === "string" ? (await readParametersAndWarn(params)).parameters : undefined;
  const cluster = await LocalCluster.open(await chosenClusterName(command));
  if (flags.boot === "pxe" && cluster.driver === "qemu")
    progress(
      `It boots once this runs: cairnctl local exec -- cairnctl image serve --interface ${BRIDGE} --image ${cluster.image}`,
    );
  if (params === false || (!own && flags.nocloud !== undefined)) return addWithoutParameters(cluster, flags);
  const { context, timeout } = command.optsWithGlobals<GlobalOptions>();
  const session = openSession(await loadContext(context ?? cluster.name), timeout);
  if (session.context.localCluster !== cluster.name) {
    throw new Error(`Context ${session.context.name} does not belong to local cluster ${cluster.name}.`);
  }
  await interruptibly(async (signal) => {
    const patience = { ms: wait ?? STEP_MS[cluster.driver], signal, onProgress: progress };
    const parameters = own ?? { register: (await invite(session.client, {}, { signal })).register };
    const machine = await withHardware(flags, (hardware) => bootMachine(cluster, parameters, { signal, ...hardware }));
    progress(`Booting ${machine.name}`);
    const node = await identify(cluster, machine, patience).catch(async (error) => {
      if (signal.aborted) await cluster.removeMachine(machine.name);
      throw error;
    });
    // From here on the cluster may know the node, so the machine is kept whatever happens, and its ID is printed.
    show(
      output,
      { id: node.nodeId, hostname: node.hostname, machine: node.name, endpoint: node.endpoint },
      () => node.nodeId,
    );
    if (own?.bootstrap?.restore) {
      return progress(`${node.name} waits for a backup: cairnctl cluster restore FILE --endpoint ${node.endpoint}`);
    }
    if (own?.bootstrap) {
      return progress(`${node.name} founds a cluster of its own: cairnctl cluster claim --endpoint ${node.endpoint}`);
    }
    const registration = own ? { ...patience, ms: wait ?? DOUBTFUL_REGISTRATION_MS[cluster.driver] } : patience;
    await enrol(session, node, approve, registration, patience).catch((error) => {
      if (signal.aborted)
        progress(
          `${node.name} keeps running. Once it has registered, "cairnctl node approve ${node.hostname}" lets it in.`,
        );
      throw error;
    });
  }).finally(() => session.client.close());
}
