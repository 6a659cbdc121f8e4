// Real timekeepers behind real API servers on loopback. Only the kernel's clock is stood in for, since a test must not
// set the host's.
import { mkdtemp } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { CallCounts } from "../../init/api/call-counts.ts";
import { Routes } from "../../init/api/routes.ts";
import { serveApi } from "../../init/api/server.ts";
import { enrolledIdentity } from "../../init/api/server-identity.ts";
import { CallRecorder } from "../../init/observability/events/call-recorder.ts";
import { EventJournal } from "../../init/observability/events/journal.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { Value } from "../../init/runtime/value.ts";
import { EARLIEST_MS } from "../../init/time/clock-choice.ts";
import { ClockSync } from "../../init/time/clock-sync.ts";
import { createAuthority, issue, nodeProfile } from "../../lib/pki/authority.ts";
import { generateKeyPair, nodeIdFor } from "../../lib/pki/identity.ts";
import { Channel } from "../../lib/rpc/channel.ts";
import { ClockRpc } from "../../proto/generated/index.ts";
import { refusal } from "../harness/light-nodes.ts";
import { freePort } from "../harness/loopback-api.ts";
import { scratch, waitFor } from "../harness/machines.ts";

const HOUR = 3_600_000;
/** What the time is supposed to be, whatever the host's clock says. */
const trueTime = () => EARLIEST_MS + 10_000 * HOUR + performance.now();
const authority = await createAuthority("test", generateKeyPair());

/** A node whose clock is wrong by so much. Its certificate expired long ago. */
async function boot(t, errorMs, { directory = undefined, synchronised = false } = {}) {
  const keys = generateKeyPair();
  const certificate = await issue(authority, keys.publicKey, {
    ...nodeProfile(keys.publicKey),
    expires: new Date(1e9),
  });
  const credentials = { keys, certificate, caCertificate: authority.certificate };
  const supervisor = new Supervisor({ logs: new LogTree() });
  const node = {
    errorMs,
    credentials,
    directory: directory ?? (await mkdtemp(join(scratch, "clock-"))),
    nodeId: nodeIdFor(keys.publicKey),
    endpoint: { host: "127.0.0.1", port: await freePort() },
    isRight: () => Math.abs(node.errorMs) < 60_000,
    problems: () => supervisor.problems().join(),
  };
  const keeper = new ClockSync(
    {
      now: () => trueTime() + node.errorMs,
      isSynchronised: () => synchronised,
      set: (ms) => Object.assign(node, { errorMs: ms - trueTime() }),
    },
    node.directory,
  );
  await keeper.recall(supervisor.root);
  const scope = await new Promise((resolve) => {
    const child = supervisor.root.run("node", async (own) => {
      const routes = new Routes();
      routes.serve(own, ClockRpc, { getTime: () => keeper.reading() });
      const [identity, roster] = [new Value(enrolledIdentity(credentials)), new Value({})];
      const [calls, recorder] = [new CallCounts(), new CallRecorder(node.nodeId, new EventJournal(own))];
      await serveApi(own, { port: node.endpoint.port, identity, roster, routes, calls, recorder });
      own.done();
      resolve(own);
    });
    t.teardown(() => child.stop());
  });
  const self = { id: node.nodeId, credentials: new Value(credentials) };
  const follow = (voters) => scope.run("clock", (own) => keeper.run(own, self, new Value(voters)));
  return Object.assign(node, { keeper, follow });
}

const untilRight = (...nodes) => waitFor("the clocks to be right", () => nodes.every(({ isRight }) => isRight()));
const AT_1970 = -trueTime();

t.test("a member that is hours ahead, and workers at 1970 or behind, take the majority's time", async (t) => {
  const members = [await boot(t, 0), await boot(t, 0), await boot(t, 7 * HOUR)];
  for (const member of members) member.follow(members);
  await untilRight(...members);
  const workers = [await boot(t, AT_1970), await boot(t, -5 * HOUR)];
  for (const worker of workers) worker.follow(members);
  await untilRight(...members, ...workers);
  await waitFor("the guess to be over", () => workers[0].problems() === "");
  t.equal(workers[0].keeper.reading().guessed, false);
});

t.test("a member has the others' time before it may lead", async (t) => {
  const members = [await boot(t, 0, { synchronised: true }), await boot(t, -5 * HOUR)];
  const [, late] = members;
  const settled = late.keeper.settled(new AbortController().signal);
  late.follow(members);
  await settled;
  t.ok(late.isRight());
});

t.test(
  "a lone node at 1970 says that it guesses, takes the owner's word, and remembers it at the next boot",
  async (t) => {
    const first = await boot(t, AT_1970);
    first.follow([first]);
    await waitFor("its complaint", () => /the time is a guess/.test(first.problems()));
    first.keeper.vouch(0);
    t.ok(first.keeper.reading().guessed, "an owner at 1970 is not believed");
    first.keeper.vouch(trueTime());
    t.ok(first.isRight());
    await waitFor("the time to be stored", async () =>
      (await boot(t, AT_1970, { directory: first.directory })).isRight(),
    );
    t.equal(first.problems(), "");
  },
);

t.test("the owner does not overrule a time server", async (t) => {
  const node = await boot(t, 0, { synchronised: true });
  node.keeper.vouch(trueTime() + 5 * HOUR);
  t.equal(node.errorMs, 0);
});

t.test("a connection that overlooks dates still takes only the named node of the same cluster", async (t) => {
  const { endpoint, nodeId, credentials } = await boot(t, 0);
  const ask = (...args) => {
    const channel = new Channel(endpoint, ...args);
    return refusal(channel.unary(ClockRpc.getTime, {})).finally(() => channel.close());
  };
  const undated = { undated: true };
  const caCertificate = (await createAuthority("other", generateKeyPair())).certificate;
  t.equal(await ask(credentials, nodeId, undated), "the call succeeded");
  t.match(await ask(credentials, nodeId), /^UNAVAILABLE: .*certificate has expired/);
  t.match(
    await ask(credentials, nodeIdFor(authority.keys.publicKey), undated),
    /^UNAVAILABLE: .*another node of this cluster/,
  );
  t.match(
    await ask({ ...credentials, caCertificate }, undefined, undated),
    /^UNAVAILABLE: .*belongs to another cluster/,
  );
});
