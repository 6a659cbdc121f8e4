// A QEMU machine under Secure Boot is admitted by its TPM. Each test builds on those before it.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { ownSigner } from "../../cli/contexts/secure-boot-key.ts";
import { Health } from "../../proto/generated/index.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { scratch, waitFor } from "../harness/machines.ts";
import { BOOT_MS, bootAfter } from "../harness/secure-boot.ts";

// The leader has no TPM, and firmware that does not protect its keys, and so boots sooner.
const cluster = await startCluster(t, { driver: "qemu", signer: await ownSigner(), machine: { secureBoot: false } });
const { local } = cluster;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const until = (what, check) => waitFor(what, check, { cluster: local, ms: BOOT_MS });

async function apply(tpms) {
  const { update } = JSON.parse(await cairnctl("export", "-o", "json")).settings;
  const settings = { update, admission: { mode: "attested", tpms } };
  const nodes = [{ match: { hostname: "rack1-*" }, labels: { rack: "1" } }];
  await writeFile(join(scratch, "cluster.yaml"), JSON.stringify({ settings, nodes }));
  await cairnctl("apply", "-f", join(scratch, "cluster.yaml"), "--yes");
}

await apply([]);
const node = await cluster.addNode({ machine: { tpm: true }, until: "registered" });
const record = () => cluster.record(node);
const isHealthyAfter = async (bootId) => {
  const { health, status } = await record();
  return health === Health.HEALTHY && status.bootId !== bootId;
};
const { tpmFingerprint: fingerprint } = await until("the reason", async () => {
  const now = await record();
  return /not in admission\.tpms/.test(now.waitingFor) && now;
});

await t.test(
  "once its TPM is listed it is approved with no operator, and gets its hostname and its rule",
  async (t) => {
    await apply([{ fingerprint, hostname: "rack1-a" }]);
    await until("its admission", async () => {
      const { waitingFor } = await record();
      if (waitingFor) throw new Error(waitingFor);
      return isHealthyAfter("");
    });
    await cluster.waitForHealth();
    t.match(await cluster.json("node", "describe", "rack1-a"), {
      labels: { rack: "1" },
      machine: { hostname: "rack1-a" },
    });
    t.match(
      await cairnctl("cluster", "health"),
      /Secure Boot is on for 2 of its nodes.*Warning: m1: the disk's key is not bound.*m1: it has not attested/s,
    );
  },
);

await t.test("locked, it follows a rotation that it has missed, and gets its key for a quote", async (t) => {
  await until("its local slot to go", async () => (await record()).status.storage.keySlots.length === 2);
  const { bootId } = (await record()).status;
  const rotate = () => cairnctl("cluster", "rotate", "all", "--yes", "--skip-away");
  t.equal(await bootAfter(local, node.name, rotate, /storage ready/), "storage ready");
  await until("its return", () => isHealthyAfter(bootId));
  await cairnctl("cluster", "rotate", "owner", "--yes");
});

await t.test("once its TPM is off the list it gets no key, and the new owner key opens it", async (t) => {
  const { bootId } = (await record()).status;
  t.match(await bootAfter(local, node.name, () => apply([]), /storage ready|not\s+in\s+admission\.tpms/), /admission/);
  await until("the unlock", () => cairnctl("node", "unlock", "rack1-a"));
  await until("its return", () => isHealthyAfter(bootId));
});
