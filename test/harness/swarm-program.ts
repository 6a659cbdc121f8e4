// Many nodes in one process: init's own enrolment, watch and heartbeat code over real mTLS, with no machine behind it.
import { mkdtemp } from "node:fs/promises";
import { join } from "node:path";
import { Membership } from "../../init/membership/membership.ts";
import { createNodeState, loadNodeState, type NodeState, NodeStateStore } from "../../init/membership/node-state.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { until, Value } from "../../init/runtime/value.ts";
import { CuratorRpc, NodeParameters, NodeReport, NodeStatus, type WatchEvent } from "../../proto/generated/index.ts";
import { obey } from "./orders.ts";

// Each abort makes an error, and nobody reads their stacks here.
Error.stackTraceLimit = 0;

const { root } = new Supervisor({ logs: new LogTree() });
const report = new Value(NodeReport.create());
const members: Membership[] = [];
/** What stops each node, by its directory. */
const running = new Map<string, () => Promise<void>>();
const received = { events: 0, foreignRecords: 0 };

/** The size of a real worker's, so that the leader stores and lists as much. */
const status = new Value(
  NodeStatus.create({
    externalAddress: "192.0.2.1",
    version: "0.1.0",
    bootId: crypto.randomUUID(),
    availableRoles: ["consensus", "kubernetes-controller", "kubernetes-worker"],
    slots: ["a", "b"].map((name) => ({ name, version: "0.1.0" })),
  }),
);

function countWatchEvents({ id, connection }: Membership): void {
  const stream = connection.stream.bind(connection);
  async function* counted(events: AsyncIterable<WatchEvent>) {
    for await (const event of events) {
      received.events++;
      received.foreignRecords += event.nodes.filter((node) => node.id !== id).length;
      yield event;
    }
  }
  connection.stream = (method, ...rest) =>
    method.path === CuratorRpc.watch.path ? counted(stream(method, ...rest)) : stream(method, ...rest);
}

/** Resolves once a leader has answered the node's heartbeat, its watch and its join key. */
async function boot(directory: string, state: NodeState): Promise<void> {
  const power = new AbortController();
  const member = new Membership(power.signal, new NodeStateStore(directory, state));
  countWatchEvents(member);
  const child = root.run(member.id, (scope) => member.run(scope, { status, report, setHosts: async () => {} }));
  await until(power.signal, member.connection.confirmed, Boolean);
  await until(power.signal, member.view, (view) => view?.node ?? undefined);
  await until(power.signal, member.unlockKey, (key) => key);
  members.push(member);
  running.set(directory, () => child.stop().then(() => power.abort()));
}

obey({
  async add(count: number, parent: string, encoded: string, atOnce: number) {
    const parameters = NodeParameters.decode(Buffer.from(encoded, "base64"));
    let left = count;
    const enrol = async () => {
      while (left-- > 0) {
        const directory = await mkdtemp(join(parent, "node-"));
        await boot(directory, await createNodeState(directory, parameters));
      }
    };
    await Promise.all(Array.from({ length: atOnce }, enrol));
  },
  async powerOff() {
    members.length = 0;
    await Promise.all([...running.values()].map((stop) => stop()));
  },
  async powerOn() {
    await Promise.all([...running.keys()].map(async (directory) => boot(directory, await loadNodeState(directory))));
  },
  tally: () => ({
    ...received,
    heartbeats: members.reduce((sum, { connection }) => sum + connection.answeredHeartbeats, 0),
    labelled: members.filter(({ view }) => Object.keys(view.get().node.labels).length > 0).length,
    leaderless: members.filter(({ connection }) => !connection.leader.get()).length,
  }),
});
