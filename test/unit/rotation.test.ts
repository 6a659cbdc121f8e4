import { X509Certificate } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { addOwnerKey, ensureOwner, ownersIn, readOwner } from "../../cli/contexts/owner.ts";
import { createAuthority, issue, nodeProfile } from "../../lib/pki/authority.ts";
import { fingerprint } from "../../lib/pki/certificates.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { isSignedInLineage, lineageAfter, MAX_ANCESTORS, originOf, succeeds } from "../../lib/pki/lineage.ts";
import { CHALLENGE_MS, Challenges } from "../../plugins/cairn-admission/challenges.ts";
import { checkedRequest } from "../../plugins/cairn-rotation/requests.ts";
import { foundingRole } from "../../plugins/consensus/peer-authority.ts";
import { adoptTrust } from "../../plugins/consensus/peer-trust.ts";
import { ConsensusRole, Health, Node, NodeState, StartRotationRequest } from "../../proto/generated/index.ts";
import { scratch } from "../harness/machines.ts";

function successorOf(former, keys = generateKeyPair()) {
  return createAuthority("Next", keys, { uri: lineageAfter(former, keys.publicKey) });
}
const first = await createAuthority("First", generateKeyPair());

t.test("a CA succeeds the last sixteen before it, and keeps the name of the first", async (t) => {
  const line = [first];
  while (line.length < MAX_ANCESTORS + 2) line.push(await successorOf(line.at(-1)));
  const { certificate: last } = line.at(-1);
  t.same(
    line.map(({ certificate }) => succeeds(last, certificate)),
    [false, ...Array(MAX_ANCESTORS).fill(true), false],
  );
  t.notOk(succeeds(line[1].certificate, line[2].certificate), "and an earlier one succeeds no later one");
  t.equal(originOf(last), fingerprint(first.certificate));
  const { publicKey } = generateKeyPair();
  const leaf = new X509Certificate(await issue(line[3], publicKey, nodeProfile(publicKey)));
  t.same([isSignedInLineage(leaf, last), isSignedInLineage(leaf, line[2].certificate)], [true, false]);
});

t.test("a lineage that is copied, signed by a dropped key, or no certificate at all proves nothing", async (t) => {
  const keys = generateKeyPair();
  const second = await successorOf(first, keys);
  const copied = await createAuthority("Next", generateKeyPair(), { uri: lineageAfter(first, keys.publicKey) });
  t.notOk(succeeds(copied.certificate, first.certificate));
  t.notOk(succeeds((await successorOf(first)).certificate, second.certificate));
  for (const bytes of [Buffer.alloc(0), second.certificate.subarray(0, 200)])
    t.notOk(succeeds(bytes, first.certificate));
});

t.test("an owner's file keeps every earlier key, and is left alone while another command changes it", async (t) => {
  const path = join(scratch, "owner.json");
  const made = [await ensureOwner(path), await addOwnerKey(path), await addOwnerKey(path)];
  const secrets = (owners) => owners.map(({ keys, claimSecret }) => Buffer.concat([keys.seed, claimSecret]));
  await writeFile(`${path}.lock`, "");
  await t.rejects(addOwnerKey(path), /Another command is changing/);
  t.same(secrets(ownersIn(await readOwner(path))), secrets(made.reverse()));
});

t.test("a rotation is refused for an unknown key, a key in use, or a node that could not follow it", async (t) => {
  const { publicKey } = generateKeyPair();
  const old = Node.create({ hostname: "old", state: NodeState.NODE_STATE_UP, health: Health.HEALTHY, report: {} });
  const check = (request, nodes = []) =>
    checkedRequest(StartRotationRequest.create({ id: "1", ...request }), {
      keys: ["owner", "ca"],
      publicKeys: [publicKey],
      nodes,
    });
  t.throws(() => check({ keys: ["tls"] }), /there is no key "tls"; give owner, ca or all/);
  t.throws(() => check({ keys: ["all"], ownerPublicKey: publicKey, claimSecret: Buffer.alloc(32) }), /already in use/);
  t.throws(() => check({ keys: ["ca"], ownerPublicKey: publicKey }), /only for the key "owner"/);
  t.throws(() => check({ keys: ["ca"] }, [old]), /on old cannot follow a rotation/);
  t.same(check({ keys: ["ca", "ca"] }).keys, ["ca"]);
});

t.test("a member that has been rebuilt does not take the CAs of its former cluster", async (t) => {
  const roleWith = async (fields) =>
    Object.assign(await foundingRole(generateKeyPair(), "node", generateKeyPair().publicKey), fields);
  const [rebuilt, former, later] = await Promise.all(
    [{ epoch: 9 }, { generation: 3 }, { epoch: 9, generation: 1 }].map(roleWith),
  );
  const role = ConsensusRole.create(rebuilt);
  adoptTrust(role, former);
  t.same(role.caCertificate, rebuilt.caCertificate);
  adoptTrust(role, later);
  t.same([role.caCertificate, role.peerCertificate], [later.caCertificate, later.peerCertificate]);
});

t.test("a challenge is open for two minutes, at the leader that made it", async (t) => {
  const challenges = new Challenges();
  const id = challenges.newId(1000);
  t.same(
    [1000 + CHALLENGE_MS, 1001 + CHALLENGE_MS].map((now) => challenges.isOpen(id, now)),
    [true, false],
  );
  t.notOk(new Challenges().isOpen(id, 1000));
  t.notOk(challenges.isOpen(id.subarray(1), 1000));
});
