import t from "tap";
import { awaitTurn } from "../../init/membership/leader/boot-turn.ts";
import { contactsIn, patienceMs, pauseMs } from "../../init/membership/leader/contacts.ts";
import { API_PORT } from "../../lib/network/endpoint.ts";
import { signStatement } from "../../lib/rpc/statement.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import { arrivalSpreadMs } from "../../plugins/curator/state/records.ts";
import { ClusterView } from "../../proto/generated/index.ts";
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

t.test("a node that boots asks a large cluster once, and waits for a turn only if that fails", async (t) => {
  let [calls, answer] = [0, undefined];
  const getStatement = (request) => {
    calls++;
    return answer(request);
  };
  const start = () => scriptedNode(t, authority, { getStatement }, { host: loopbackAddress(), port: API_PORT });
  const members = await Promise.all([start(), start()]);
  const boot = async (spreadMs, behaviour) => {
    [calls, answer] = [0, behaviour];
    const waits = [];
    const scope = { signal: new AbortController().signal };
    await awaitTurn(scope, { id: WORKER, credentials }, viewOf(members, spreadMs), (why) => waits.push(why));
    return { calls, waits };
  };
  const stating = ({ nonce, nodeId }) => signStatement({ nonce, nodeId }, authority.keys);
  const leaderless = () => Promise.reject(new RpcError(Code.UNAVAILABLE, "there is no leader"));
  const waits = ["the cluster is large and has not answered at once, so this node asks again in 1 s"];
  t.same(await boot(0, leaderless), { calls: 0, waits: [] });
  t.same(await boot(100, stating), { calls: 1, waits: [] });
  t.same(await boot(100, leaderless), { calls: 1, waits });
  t.same(await boot(100, () => new Promise(() => {})), { calls: 1, waits });
});
