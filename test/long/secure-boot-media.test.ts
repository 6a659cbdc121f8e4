// Blank machines under Secure Boot install themselves from a signed ISO and from a signed network boot.
import { copyFile } from "node:fs/promises";
import t from "tap";
import { parse, stringify } from "yaml";
import { ownSigner } from "../../cli/contexts/secure-boot-key.ts";
import { cairnctl, outputOf } from "../harness/cluster.ts";
import { scratchFile, serveImage } from "../harness/installing.ts";
import { consoleText, testCluster, waitFor, waitForConsole } from "../harness/machines.ts";
import { BOOT_MS, BOUND, bootAfter, variablesOf } from "../harness/secure-boot.ts";
import { VERSION_1 } from "../harness/versions.ts";

const local = await testCluster(t, { ...VERSION_1, signer: await ownSigner() });

async function founding(hostname: string): Promise<string> {
  const given = parse(await outputOf(cairnctl("params", "bootstrap", "--hostname", hostname)));
  return stringify({ ...given, time: { servers: [] }, install: { disk: "disk.size > 10 * GiB" } });
}

async function statusOf(name: string) {
  await waitForConsole(local, name, /storage ready/, { ms: BOOT_MS });
  const claim = ["cluster", "claim", "--endpoint", (await local.machine(name)).endpoint, "--context", name];
  await waitFor("the claim", () => outputOf(cairnctl(...claim)).then(() => true), { cluster: local });
  const describe = async () =>
    JSON.parse(await outputOf(cairnctl("--context", name, "node", "describe", name, "-o", "json")));
  return waitFor("its status", async () => (await describe()).status, { cluster: local });
}

await t.test("a machine in setup mode installs from the ISO, and enrols the keys from its disk", async (t) => {
  await local.addMachine({ medium: "cd", tpm: true, parameters: await founding("m1") });
  t.has((await statusOf("m1")).secureBoot, BOUND);
  t.match(await consoleText(local, "m1"), /Enrolling secure boot keys/);
});

await t.test("with the keys enrolled, it starts from the ISO", async (t) => {
  const takeDiskOut = async () => {
    await local.rewire("m1", { absentDisks: ["boot"] });
    await local.setParameters("m1", undefined);
  };
  t.match(await bootAfter(local, "m1", takeDiskOut, /Pairing code|Access denied/i), "Pairing code");
});

await t.test("firmware that enforces Secure Boot starts the network boot, with its parameters", async (t) => {
  // The server needs the bridge to be up, which it is only while a machine is plugged in.
  await local.pause("m1");
  const server = await serveImage(t, { local }, "--params", await scratchFile("parameters.yaml", await founding("m2")));
  await local.kill("m1");
  const { name, address } = await local.addMachine({ medium: "network", start: false });
  await copyFile(await variablesOf(local, "m1"), await variablesOf(local, name));
  await local.start(name);
  t.has((await statusOf(name)).secureBoot, { enforced: true, signed: true });
  t.match(server.stderr, `${address} has fetched the system`);
  t.notMatch(await consoleText(local, name), /Enrolling secure boot keys/);
});
