// Attested admission, with a real leader and the node's own prover over swtpm. test/long/attestation.test.ts has real
// firmware do the measuring. Each test builds on those before it.
import { hash } from "node:crypto";
import { readFile } from "node:fs/promises";
import t from "tap";
import { ownSigner } from "../../cli/contexts/secure-boot-key.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { endorse } from "../../lib/pki/boot-policy.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { AdmissionRpc, CuratorRpc, ManagementRpc, NodeState } from "../../proto/generated/index.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { configuring } from "../harness/configuring.ts";
import { lightNode, refusal, strangerChannel } from "../harness/light-nodes.ts";
import { scratch } from "../harness/machines.ts";
import { bootMeasured } from "../harness/measured-machine.ts";
import { SoftwareTpm } from "../harness/software-tpm.ts";

const cluster = await startCluster(t);
const scope = new Supervisor({ logs: new LogTree() }).root;
const [signer, tpm, otherTpm] = [await ownSigner(), new SoftwareTpm(), new SoftwareTpm()];
t.teardown(() => Promise.all([tpm.cutPower(), otherTpm.cutPower()]));
const configure = (settings) => outputOf(configuring(cluster, settings));
const attest = ({ prover }, channel) => prover.attest(scope, (keys) => channel.unary(AdmissionRpc.getChallenge, keys));

const node = await lightNode(cluster);
const joining = await strangerChannel(cluster, node.joinKeys);
const join = (attestation) => joining.unary(CuratorRpc.joinNode, { nodeId: node.id, attestation });
const first = await bootMeasured(scope, tpm, signer);
const fingerprint = first.prover.fingerprint.get();
const status = { externalAddress: "10.70.0.99", tpmFingerprint: fingerprint };
const register = async (booted, as = node) => as.register({ status, attestation: await attest(booted, as.stranger) });

await t.test("the manual's command gives a TPM's fingerprint", async (t) => {
  const [context, key] = [`${scratch}/ek.ctx`, `${scratch}/ek.der`];
  await tpm.run(scope, ["createek", "-G", "ecc", "-c", context, "-u", key, "-f", "der"]);
  t.equal(hash("sha256", await readFile(key)), fingerprint);
});

await t.test("a node whose TPM is not listed waits, and shows its fingerprint and the reason", async (t) => {
  await configure({ "admission.mode": "attested" });
  t.match(await register(first), { state: NodeState.NODE_STATE_NEW });
  const listed = (await cluster.json("node", "list")).find(({ id }) => id === node.id);
  t.match(listed, { tpmFingerprint: /^[0-9a-f]{64}$/, waitingFor: `its TPM is not in admission.tpms: ${fingerprint}` });
  t.match(await configuring(cluster, { "admission.tpms": [{ fingerprint: "12" }] }), {
    stderr: /64 hexadecimal digits/,
  });
  await configure({ "admission.tpms": [{ fingerprint: fingerprint.toUpperCase(), hostname: "rack1-a" }] });
});

await t.test("a listed TPM does not let in a boot that is not trusted", async (t) => {
  const stranger = { ...signer, ...endorse(signer.key.certificate, generateKeyPair()) };
  const boots = [
    [signer, { secureBoot: 0 }, /Secure Boot is off/],
    [signer, { kernel: "2", signedAs: "1" }, /kernel is not the one that was signed/],
    [signer, { added: "init=/bin/sh" }, /command line is not signed/],
    [signer, { before: Buffer.from("another certificate") }, /has started a program/],
    [stranger, {}, /not signed by a key in update.trusted_keys/],
  ];
  for (const [by, how, waitingFor] of boots) {
    t.match(await register(await bootMeasured(scope, tpm, by, how)), { state: NodeState.NODE_STATE_NEW, waitingFor });
  }
  const edited = await attest(await bootMeasured(scope, tpm, signer, { added: "x" }), node.stranger);
  const { waitingFor } = await node.register({ status, attestation: { ...edited, argumentsPcr: Buffer.alloc(32) } });
  t.match(waitingFor, /does not match the measurements/);
});

await t.test("another TPM cannot read a challenge for the listed one, nor another key use its quote", async (t) => {
  const machine = await bootMeasured(scope, tpm, signer);
  const good = await attest(machine, node.stranger);
  const thief = await lightNode(cluster);
  const { prover } = await bootMeasured(scope, otherTpm, signer);
  const { endorsementKey } = good.keys;
  t.equal(
    await prover.attest(scope, (keys) => thief.stranger.unary(AdmissionRpc.getChallenge, { ...keys, endorsementKey })),
    undefined,
  );
  t.match(await thief.register({ status, attestation: good }), { waitingFor: /does not prove that it holds the TPM/ });
});

await t.test("a listed TPM with a trusted boot is approved, under the hostname of the list", async (t) => {
  const machine = await bootMeasured(scope, tpm, signer);
  t.match(await register(machine), { state: NodeState.NODE_STATE_STANDBY, hostname: "rack1-a" });
  await node.commit();
  t.match(await register(machine, await lightNode(cluster)), { waitingFor: /its TPM is that of rack1-a/ });
});

await t.test("the cluster's part of its key is given only for a good quote, and once for each", async (t) => {
  t.match(await refusal(join()), /^FAILED_PRECONDITION: .*has given no quote/);
  const machine = await bootMeasured(scope, tpm, signer);
  const attestation = await attest(machine, joining);
  t.same((await join(attestation)).clusterUnlockKey, node.clusterUnlockKey);
  t.match(await refusal(join(attestation)), /may be a replay/);
  await machine.boot.close(scope);
  t.same(
    (await join(await attest(machine, joining))).clusterUnlockKey,
    node.clusterUnlockKey,
    "also later in the boot",
  );
  const untrusted = await bootMeasured(scope, tpm, signer, { secureBoot: 0 });
  t.match(await refusal(join(await attest(untrusted, joining))), /^FAILED_PRECONDITION: .*Secure Boot is off/);
});

await t.test("a copy of its disk gets nothing in another machine, even a listed one", async (t) => {
  const other = await bootMeasured(scope, otherTpm, signer);
  await configure({ "admission.tpms": [{ fingerprint }, { fingerprint: other.prover.fingerprint.get() }] });
  t.match(await refusal(join(await attest(other, joining))), /another TPM than it was admitted with/);
});

await t.test(
  "a cluster that requires Secure Boot refuses a node without it, and names those that it has",
  async (t) => {
    await configure({ "admission.secure_boot": "required" });
    t.match(
      await refusal((await lightNode(cluster)).register({ status })),
      /secure_boot is required.*Secure Boot is off/,
    );
    t.match((await cluster.client.unary(ManagementRpc.getClusterHealth, {})).warnings, [
      /^m1, rack1-a: Secure Boot is off, though admission.secure_boot is required/,
      /^m1: it has not attested/,
    ]);
  },
);
