// A write that fails is repeated, although what it would have stored is already known in memory.
import { mkdir, mkdtemp, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { Value } from "../../init/runtime/value.ts";
import { createAuthority, issue } from "../../lib/pki/authority.ts";
import { toPem } from "../../lib/pki/certificates.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { followRevocations } from "../../plugins/consensus/member.ts";
import { memberPaths } from "../../plugins/consensus/member-configuration.ts";
import { MemberState } from "../../plugins/consensus/member-state.ts";
import { storeAuthority } from "../../plugins/consensus/peer-authority.ts";
import { PeerRenewal } from "../../plugins/consensus/peer-renewal.ts";
import { parsePublicInfo } from "../../plugins/kubernetes-client/credentials.ts";
import { kubernetesLifetimeMs } from "../../plugins/kubernetes-node/api.ts";
import { keepCertified, newWorker, workerFile } from "../../plugins/kubernetes-worker/certificates.ts";
import { workerPaths } from "../../plugins/kubernetes-worker/paths.ts";
import { scratch, waitFor } from "../harness/machines.ts";

const quiet = { healthy() {}, log: { info() {} } };

async function directories() {
  const directory = await mkdtemp(join(scratch, "plugin-"));
  return { persistent: directory, runtime: directory };
}

/** Makes writes to a file fail, with a directory in its place. Gives the function that ends this. */
async function obstruct(path) {
  await rm(path, { force: true });
  await mkdir(path);
  return () => rm(path, { recursive: true });
}

for (const file of ["stored", "kubeletIdentity"]) {
  t.test(`a worker's new certificates are stored and used after a failed write of ${file}`, async (t) => {
    const [paths, stored, certified] = [workerPaths(await directories()), newWorker("1"), new Value(undefined)];
    const authority = await createAuthority("Kubernetes", generateKeyPair());
    const expires = new Date(Date.now() + kubernetesLifetimeMs(undefined));
    const sign = (key) => issue(authority, parsePublicInfo(key), { commonName: "worker", expires });
    const unary = async (_rpc, { kubeletPublicKey, networkPublicKey }) => ({
      caCertificate: authority.certificate,
      otherCaCertificates: [],
      kubeletCertificate: await sign(kubeletPublicKey),
      networkCertificate: await sign(networkPublicKey),
    });
    const node = { view: new Value(null), curator: { unary, leader: new Value(undefined) } };
    const clear = await obstruct(paths[file]);
    const supervisor = new Supervisor({ logs: new LogTree() });
    const child = supervisor.root.run("certificates", (scope) =>
      keepCertified(scope, { node, place: { briefing: new Value({ renewal: "" }) } }, paths, stored, certified),
    );
    t.teardown(() => child.stop());
    const state = () => supervisor.tree().find(({ name }) => name === "certificates");
    await waitFor("the first attempt", () => state().state !== "starting");
    t.match(state(), { state: "unhealthy", problem: "illegal operation on a directory" });
    await clear();
    const { kubelet } = await waitFor("the certificates", () => certified.get(), { ms: 20_000 });
    t.equal(toPem((await workerFile(paths).read()).certificates.kubeletCertificate), kubelet.certificate);
    t.match(await readFile(paths.kubeletIdentity, "utf8"), kubelet.certificate);
  });
}

async function foundMember() {
  const [paths, keys] = [memberPaths(await directories()), generateKeyPair()];
  const state = new MemberState(paths);
  return { paths, keys, state, member: await state.found(keys), reread: () => new MemberState(paths).found(keys) };
}

for (const file of ["member", "certificate"]) {
  t.test(`a member's new certificate is stored and used after a failed write of ${file}`, async (t) => {
    const { paths, keys, state, member, reread } = await foundMember();
    const old = toPem(member.role.peerCertificate);
    const view = new Value({ configuration: { certificateConfig: { nodeLifetimeSeconds: 3600 } } });
    const renewal = new PeerRenewal({ keys, view }, state, member);
    const clear = await obstruct(paths[file]);
    await t.rejects(renewal.renewIfDue(quiet), { code: "EISDIR" });
    await clear();
    await renewal.renewIfDue(quiet);
    const used = await readFile(paths.certificate, "utf8");
    t.not(used, old);
    t.equal(toPem((await reread()).role.peerCertificate), used);
  });
}

t.test("a new CRL is used at once, and stored after a failed write", async (t) => {
  const { paths, state, member, reread } = await foundMember();
  const crl = Buffer.from("a later list");
  const put = [];
  const pki = {
    transact: async (_conditions, operations) => put.push(...operations),
    follow: async function* () {
      yield { put };
    },
  };
  await storeAuthority(pki, "node", { ...member.role, initialCrl: crl }, member.caKey);
  const follow = () => followRevocations(quiet, { store: () => pki }, state, member);
  const clear = await obstruct(paths.member);
  await t.rejects(follow(), { code: "EISDIR" });
  t.same(await readFile(paths.crl), crl);
  await clear();
  await follow();
  t.same(Buffer.from((await reread()).role.initialCrl), crl);
});
