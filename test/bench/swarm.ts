// Light nodes: the real enrolment, watch and heartbeat code over real mTLS, with no machine behind it. It runs on a
// local cluster's network. Each line of input is how many there should be; the argument is their parameters' file.
import { mkdtemp, readFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { Membership } from "../../init/membership/membership.ts";
import { createNodeState, NodeStateStore } from "../../init/membership/node-state.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { until, Value } from "../../init/runtime/value.ts";
import { NodeParameters, NodeReport, NodeStatus } from "../../proto/generated/index.ts";

const ENROLLING_AT_ONCE = 24;

const [file] = process.argv.slice(2);
const parameters = NodeParameters.decode(await readFile(file));
const { root } = new Supervisor({ logs: new LogTree() });
const status = new Value(NodeStatus.create({ externalAddress: "192.0.2.1", version: "light" }));
const report = new Value(NodeReport.create());
const nodes = [];

async function addNode() {
  const name = `node-${nodes.push(undefined)}`;
  const directory = await mkdtemp(join(dirname(file), "node-"));
  const membership = new Membership(
    root.signal,
    new NodeStateStore(directory, await createNodeState(directory, parameters)),
  );
  root.run(name, (scope) => membership.run(scope, { status, report, setHosts: async () => {} }));
  await until(root.signal, membership.connection.confirmed, Boolean);
}

for await (const line of createInterface({ input: process.stdin })) {
  const enrol = async () => {
    while (nodes.length < Number(line)) await addNode();
  };
  await Promise.all(Array.from({ length: ENROLLING_AT_ONCE }, enrol));
  console.log(nodes.length);
}
process.exit();
