// A sandbox has neither encryption nor a TPM.
import { readdir } from "node:fs/promises";
import t from "tap";
import { StorageSecurityPolicy, TpmMode } from "../../proto/generated/index.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { waitForSummary } from "../harness/console.ts";
import { lightNode, refusal } from "../harness/light-nodes.ts";
import { bootstrapYaml, OWNER_KEY } from "../harness/parameters.ts";

const configuration = {
  tpmMode: TpmMode.TPM_MODE_DISABLED,
  storageSecurityPolicy: StorageSecurityPolicy.STORAGE_SECURITY_POLICY_NEEDS_INSECURE,
};
const cluster = await startCluster(t, { configuration });
const { local } = cluster;

t.test("a sandbox says that it is not encrypted, and has nothing to unlock", async (t) => {
  t.match(await outputOf(cluster.cairnctl("node", "describe", "m1")), /Storage: +not encrypted\nTPM: +not used\n/);
  t.match(await cluster.cairnctl("node", "unlock", "m1", "--print-key"), { code: 1, stderr: /has no recovery key/ });
});

t.test("register parameters tell a node the policy, and one that goes against it is refused", async (t) => {
  const parameters = await outputOf(cluster.cairnctl("params", "register"));
  t.match(parameters, /tpm_mode: disabled\n +storage_security_policy: needs_insecure/);
  const node = await lightNode(cluster);
  const status = { externalAddress: "192.0.2.1", storage: { encrypted: true, sealedInTpm: true } };
  t.match(await refusal(node.register({ status })), /^FAILED_PRECONDITION: .*has encrypted its disk.*uses its TPM/);
  t.equal(await cluster.record({ nodeId: node.id }), undefined);
});

t.test("a founder that lacks what its configuration needs says so, writes nothing, and waits", async (t) => {
  const demanding = { tpm_mode: "required", storage_security_policy: "needs_encryption" };
  const parameters = bootstrapYaml({ bootstrap: { owner_public_key: OWNER_KEY, configuration: demanding } });
  const machine = await local.addMachine({ parameters });
  const { Problem } = await waitForSummary(local, machine.name, { Problem: /cannot found the cluster/ });
  t.match(Problem, /lacks disk encryption; .* lacks a TPM/);
  t.same(await readdir(machine.data), []);
  await local.kill(machine.name);
  await local.setParameters(machine.name, bootstrapYaml());
  await local.start(machine.name);
  t.ok(await waitForSummary(local, machine.name, { State: /enrolled/ }));
});
