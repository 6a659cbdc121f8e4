import t from "tap";
import { awaitTurn } from "../../init/membership/leader/boot-turn.ts";
import { contactsIn, patienceMs, pauseMs } from "../../init/membership/leader/contacts.ts";
import { Value } from "../../init/runtime/value.ts";
import { API_PORT } from "../../lib/network/endpoint.ts";
import { signStatement } from "../../lib/rpc/statement.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { Heartbeats } from "../../plugins/curator/nodes/heartbeats.ts";
import { arrivalSpreadMs } from "../../plugins/curator/state/records.ts";
import { ClusterView, Health, NodeState } from "../../proto/generated/index.ts";
import { loopbackAddress, scriptedNode, testAuthority } from "../harness/scripted-nodes.ts";

const { authority, credentials } = await testAuthority();
const WORKER = `cairn-${"0".repeat(32)}`;
const viewOf = (members, arrivalSpreadMs) =>
  ClusterView.create({
    directory: { arrivalSpreadMs, nodes: members.map(({ id, endpoint }) => ({ id, address: endpoint.host })) },
  });

t.test("the spread is zero in a small cluster, and changes only as a large one doubles", async (t) => {
  const spreads = new Set(Array.from({ length: 10_000 }, (_, index) => arrivalSpreadMs(index + 1)));
  t.same([...spreads], [0, 12_800, 25_600, 51_200, 102_400, 204_800]);
  t.same([499, 500, 5000].map(arrivalSpreadMs), [0, 12_800, 102_400]);
});

t.test("only the workers of a large cluster slow their tries", async (t) => {
  const member = { id: `cairn-${"1".repeat(32)}`, endpoint: { host: "192.0.2.1" } };
  const patienceOf = (self, spreadMs) => patienceMs(contactsIn(self, viewOf([member], spreadMs))[0]);
  t.same([patienceOf(WORKER, 0), patienceOf(member.id, 100_000), patienceOf(WORKER, 100_000)], [500, 500, 10_000]);
  t.equal(pauseMs(0, 2000), 2000);
  const pause = pauseMs(100_000, 2000);
  t.ok(pause >= 50_000 && pause < 150_000, `${pause} ms`);
});

t.test("a node that boots in a large cluster goes on once one call is answered promptly, or after five", async (t) => {
  let [calls, answers] = [0, []];
  const getStatement = (request) => (answers[calls++] ?? answers.at(-1))(request);
  const start = () => scriptedNode(t, authority, { getStatement }, { host: loopbackAddress(), port: API_PORT });
  const members = await Promise.all([start(), start()]);
  /** The nth call is answered as by the nth behaviour. Gives the calls, the waits and the leader's address. */
  const boot = async (spreadMs, ...behaviours) => {
    [calls, answers] = [0, behaviours];
    let waits = 0;
    const scope = { signal: new AbortController().signal };
    const leader = await awaitTurn(
      scope,
      { id: WORKER, credentials },
      new Value(viewOf(members, spreadMs)),
      () => waits++,
    );
    return [calls, waits, leader?.address];
  };
  const [{ id: leaderId, endpoint }, { directory }] = [members[1], viewOf(members, 0)];
  const stating = ({ nonce, nodeId }) => signStatement({ nonce, nodeId, leaderId, directory }, authority.keys);
  const leaderless = () => Promise.reject(new RpcError(Code.UNAVAILABLE, "there is no leader"));
  const silent = () => new Promise(() => {});
  t.same(await boot(0, stating), [0, 0, undefined]);
  t.same(await boot(10, stating), [1, 0, endpoint.host]);
  t.same(await boot(10, leaderless, silent, stating), [3, 2, endpoint.host]);
  t.same(await boot(10, leaderless), [5, 4, undefined]);
});

t.test("neither a missed rotation nor a redirection leaves a node waiting for its turn", async (t) => {
  const start = (ca, script) => scriptedNode(t, ca, script, { host: loopbackAddress(), port: API_PORT });
  const [scope, asker, HOUR_MS] = [{ signal: new AbortController().signal }, { id: WORKER, credentials }, 3_600_000];
  const rotated = await start((await testAuthority()).authority, {});
  await awaitTurn(scope, asker, new Value(viewOf([rotated], HOUR_MS)), () => t.fail("it waits"));

  const gone = { id: rotated.id, endpoint: { host: loopbackAddress() } };
  const restored = await start(authority, {
    getStatement: ({ nonce, nodeId }) =>
      signStatement({ nonce, nodeId, leaderId: restored.id, directory: view.get().directory }, authority.keys),
  });
  const view = new Value(viewOf([gone], HOUR_MS));
  const leader = await awaitTurn(scope, asker, view, () => setImmediate(() => view.set(viewOf([restored], HOUR_MS))));
  t.equal(leader.nodeId, restored.id);
});

t.test("a new leader calls no node dead while one may still wait for its turn", async (t) => {
  const ids = Array.from({ length: 5000 }, (_, index) => String(index));
  const isDeadAt = (ms, heard) => {
    let now = 0;
    const heartbeats = new Heartbeats(ids, () => now);
    for (const id of heard) heartbeats.beat(id, null);
    now = ms;
    return heartbeats.healthOf({ id: "0", state: NodeState.NODE_STATE_UP }) === Health.HEARTBEAT_TIMEOUT;
  };
  t.same([isDeadAt(117_000, []), isDeadAt(118_000, []), isDeadAt(16_000, ids)], [false, true, true]);
});
