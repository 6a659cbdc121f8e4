// From a blank machine to a node, by each medium and on hardware that is not virtio.
import { once } from "node:events";
import { mkdir, open, readFile, truncate, writeFile } from "node:fs/promises";
import { connect } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import t from "tap";
import { run } from "../../image/programs.ts";
import { FILES } from "../../local/drivers/qemu-arguments.ts";
import { macOf } from "../../local/record/address-plan.ts";
import { startCairnctl } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { consoleEnd, waitForSummary } from "../harness/console.ts";
import {
  approved,
  INSTALL_MS,
  noCloudVolume,
  pairingWith,
  registering,
  scratchFile,
  serveImage,
} from "../harness/installing.ts";
import { consoleText, scratch, waitFor, waitForConsole, waitForPowerOff } from "../harness/machines.ts";
import { scrape } from "../harness/prometheus.ts";
import { VERSION_1 } from "../harness/versions.ts";

const GIB = 2 ** 30;
const cluster = await startCluster(t, VERSION_1);
const { local } = cluster;
const cairnctl = (...args) => outputOf(cluster.cairnctl(...args));
const eventually = (what, check) => waitFor(what, check, { cluster: local });
const dataBytes = async ({ nodeId }) => (await cluster.json("node", "hardware", nodeId)).data.sizeBytes;
const diskOf = async (target, serial) =>
  (await cluster.json("node", "disks", ...target)).find((disk) => disk.serial === serial);

/** Takes a test's machine out of the cluster at its end, so that the next has the processor. */
function retireAfter(t, name) {
  t.teardown(async () => {
    const { nodeId } = await local.machine(name);
    await local.kill(name);
    if (nodeId) await cairnctl("node", "delete", nodeId, "--bypass-not-decommissioned", "--yes");
  });
}

async function powerCycle(name, change = async () => {}) {
  await local.kill(name);
  await change();
  const from = await consoleEnd(local, name);
  await local.start(name);
  return from;
}

async function agentOf(t, { directory }) {
  const place = await open(directory);
  const socket = connect(`/proc/self/fd/${place.fd}/${FILES.agentSocket}`).on("error", () => {});
  await once(socket, "connect").finally(() => place.close());
  t.teardown(() => void socket.destroy());
  const lines = createInterface(socket)[Symbol.asyncIterator]();
  const tell = (execute, args = {}) => socket.write(`${JSON.stringify({ execute, arguments: args })}\n`);
  return { tell, ask: async (...call) => tell(...call) && JSON.parse((await lines.next()).value) };
}

await t.test("from a CD, with a pairing code, onto NVMe", async (t) => {
  const used = await scratchFile("used.raw", "");
  await run("mkfs.ext4", ["-q", used, "4g"]);
  const extraDisks = [{ copyOf: used, bus: "ahci" }];
  const machine = await local.addMachine({
    medium: "cd",
    diskBus: "nvme",
    nicModel: "e1000e",
    diskMiB: 5120,
    extraDisks,
    guestAgent: true,
  });
  const { name } = machine;
  retireAfter(t, name);
  const parameters = await registering(cluster, {
    hostname: "from-cd",
    network: { interfaces: [{ match: { driver: "e1000e" }, dhcp: true }] },
  });
  let pairing = await pairingWith(cluster, name);
  const command = (...more) => ["node", "install", ...pairing, "--params", parameters, ...more];
  let node;

  await t.test("it shows its address, disks and links", async (t) => {
    await waitForSummary(local, name, { Addresses: new RegExp(machine.address) });
    t.match(await diskOf(pairing, "boot"), { path: "/dev/nvme0n1", blank: true, size: 5 * GIB });
    t.match((await cluster.json("node", "links", ...pairing))[1], {
      driver: "e1000e",
      pci: /^0000:/,
      otherNames: [/^en/],
    });
  });

  await t.test("an install refuses a choice that is unclear, and a disk with data", async (t) => {
    t.match(await cluster.cairnctl(...command()), { code: 1, stderr: /has 2 disks: .*nvme0n1.*sda.*ext4/ });
    t.match(await cluster.cairnctl(...command("--disk", "disk.size > 1 * GiB")), {
      code: 1,
      stderr: /chooses 2 disks/,
    });
    t.match(await cluster.cairnctl(...command("--disk", "/dev/sr0")), { code: 1, stderr: /started from/ });
    t.match(await cluster.cairnctl(...command("--disk", "/dev/sda")), {
      code: 1,
      stderr: /is erased:.*sda.*ext4.*--yes/s,
    });
  });

  await t.test("it is repeated after a power cut, and touches no other disk", async (t) => {
    const cut = startCairnctl(command("--disk", "disk.blank"));
    await eventually("the copy", () => cut.stderr.includes("Checking the system"));
    const from = await powerCycle(name);
    t.match(await cut.ended, { code: 1, stderr: /run this again/ });
    pairing = await pairingWith(cluster, name, from);
    t.equal((await diskOf(pairing, "boot")).content, "unfinished install");
    await cairnctl(...command("--disk", "/dev/nvme0n1"));
    node = await approved(cluster, name);
    t.equal(node.hostname, "from-cd");
    await t.resolves(run("cmp", [used, machine.extraDisks[0]]));
  });

  await t.test("a disk that is enlarged is grown while its node runs", async (t) => {
    // QEMU cannot enlarge an NVMe disk while it runs.
    const [founder] = cluster.nodes;
    t.ok((await dataBytes(founder)) < 18 * GIB);
    await local.monitor(founder.name, "block_resize", { device: "boot", size: 30 * GIB });
    t.ok(await eventually("the founder's data to grow", async () => (await dataBytes(founder)) > 26 * GIB));
  });

  await t.test("started from the CD by accident, it starts its own disk, and grows that", async (t) => {
    t.ok((await dataBytes(node)) < 3 * GIB);
    await cairnctl("node", "poweroff", "from-cd");
    await waitForPowerOff(local, name);
    await truncate(join(machine.directory, FILES.disk), 8 * GIB);
    const from = await powerCycle(name, () => local.rewire(name, { mediumFirst: true }));
    // The node asks its disks soon after a boot. The next test looks for this bit, which says that one is unreliable.
    await local.monitor(name, "qom-set", {
      path: "/machine/peripheral/boot-disk",
      property: "smart_critical_warning",
      value: 4,
    });
    await waitForConsole(local, name, /Cairn is installed on \/dev\/nvme0n1.*cluster reached/s, {
      from,
      ms: INSTALL_MS,
    });
    t.equal((await waitForSummary(local, name, { ID: /^cairn/ }, from)).ID, node.nodeId);
    t.ok(await eventually("the data to grow", async () => (await dataBytes(node)) > 5 * GIB));
  });

  await t.test("a disk that SMART calls failing is in the metrics and in health", async (t) => {
    const look = async () =>
      (await scrape(local, name, "/metrics", cluster.context.credentials)).body.match(/^cairn_disk_smart_passing.*/gm);
    t.match(await eventually("SMART's readings", look), [/disk="nvme0n1".* 0$/, /disk="sda".* 1$/]);
    const health = async () => Object.values(await cluster.cairnctl("cluster", "health")).join("\n");
    t.ok(
      await eventually("the warning", async () =>
        /SMART says that .dev.nvme0n1 \(boot\) is failing/.test(await health()),
      ),
    );
  });

  await t.test("a disk is wiped, but not the one in use", async (t) => {
    t.match(await cluster.cairnctl("node", "disk", "wipe", "from-cd", "/dev/nvme0n1", "--yes"), {
      code: 1,
      stderr: /started from/,
    });
    t.match(await cluster.cairnctl("node", "disk", "wipe", "from-cd", "/dev/sda"), { code: 1, stderr: /ext4.*--yes/ });
    t.match(await cluster.json("node", "disk", "wipe", "from-cd", "/dev/sda", "--yes"), { blank: true });
  });

  await t.test("the guest agent tells addresses, freezes and shuts down, and does nothing else", async (t) => {
    const { ask, tell } = await agentOf(t, machine);
    t.match(JSON.stringify(await ask("guest-network-get-interfaces")), machine.address);
    t.ok((await ask("guest-fsfreeze-freeze")).return > 0);
    t.ok((await ask("guest-fsfreeze-thaw")).return > 0);
    t.match(await ask("guest-file-open", { path: "/etc/hosts" }), { error: { desc: /disabled|not allowed/ } });
    t.match(await ask("guest-exec", { path: "/usr/bin/node" }), { error: { desc: /disabled|not allowed/ } });
    const from = await consoleEnd(local, name);
    tell("guest-shutdown");
    await waitForPowerOff(local, name);
    t.match((await consoleText(local, name)).slice(from), /power button/);
  });
});

await t.test("from a USB stick, unattended, by a NoCloud volume, onto 4,096-byte sectors", async (t) => {
  const number = (await local.machines()).length + 1;
  const [mac, address] = [macOf(number, 0), `10.70.0.${10 + number}`];
  const subnets = [{ type: "static", address, netmask: "255.255.255.0", gateway: "10.70.0.1" }];
  const network = { version: 1, config: [{ type: "physical", name: "eth0", mac_address: mac, subnets }] };
  const seed = await noCloudVolume(
    await registering(cluster, { install: { disk: "!disk.removable" } }),
    "from-usb",
    network,
  );
  const { name } = await local.addMachine({ medium: "usb", seed, sectorBytes: 4096, diskBus: "nvme" });
  retireAfter(t, name);
  const node = await approved(cluster, name);
  t.equal(node.hostname, "from-usb");
  t.match(await diskOf([node.nodeId], "boot"), { boot: true, sectorSize: 4096 });
  t.match(await cairnctl("node", "network", "get", node.nodeId), `${address}/24`);
});

await t.test("over the network, from a card that has an old iPXE of its own, unattended, onto AHCI", async (t) => {
  const server = await serveImage(
    t,
    cluster,
    "--params",
    await registering(cluster, { install: { disk: "disk.size > 10 * GiB" } }),
  );
  const { name, address } = await local.addMachine({ medium: "network", diskBus: "ahci", nicModel: "e1000e" });
  retireAfter(t, name);
  const node = await approved(cluster, name);
  t.match(server.stderr, `${address} has fetched the system`);
  t.match(await diskOf([node.nodeId], "boot"), { path: "/dev/sda", boot: true });

  await cairnctl("node", "poweroff", node.nodeId);
  await waitForPowerOff(local, name);
  const from = await powerCycle(name, () => local.rewire(name, { mediumFirst: true }));
  await waitForConsole(local, name, /Cairn is installed on \/dev\/sda.*cluster reached/s, { from, ms: INSTALL_MS });
  t.equal(
    (await waitForSummary(local, name, { ID: /^cairn/ }, from)).ID,
    node.nodeId,
    "a second network boot loses nothing",
  );
});

await t.test(
  "a disk image for 4,096-byte sectors takes a config drive, and makes a bond and a dummy link",
  async (t) => {
    const [number, top] = [(await local.machines()).length + 1, join(scratch, "drive")];
    const links = [0, 1].map((index) => ({
      id: `nic${index}`,
      type: "phy",
      ethernet_mac_address: macOf(number, index),
    }));
    const bond = {
      id: "b",
      name: "bond0",
      type: "bond",
      bond_links: ["nic0", "nic1"],
      bond_mode: "active-backup",
      bond_miimon: 50,
    };
    const files = {
      user_data: await readFile(await registering(cluster)),
      "meta_data.json": JSON.stringify({ hostname: "from-drive.novalocal" }),
      "network_data.json": JSON.stringify({
        links: [...links, bond],
        networks: [{ id: "n", link: "b", type: "ipv4_dhcp" }],
      }),
    };
    await mkdir(join(top, "openstack/latest"), { recursive: true });
    for (const [file, content] of Object.entries(files)) await writeFile(join(top, "openstack/latest", file), content);
    await run("xorriso", ["-as", "mkisofs", "-quiet", "-r", "-J", "-V", "config-2", "-o", `${top}.iso`, top]);
    const { name } = await local.addMachine({ seed: `${top}.iso`, sectorBytes: 4096, extraNics: 2 });
    retireAfter(t, name);
    const node = await approved(cluster, name);
    t.equal(node.hostname, "from-drive");
    const linksOf = async () =>
      Object.fromEntries((await cluster.json("node", "links", node.nodeId)).map((link) => [link.name, link]));
    const before = await linksOf();
    t.match(before, { eth0: { master: "bond0" }, eth1: { master: "bond0" }, eth2: { state: "down" } });

    const interfaces = [
      { name: before.eth0.otherNames.at(-1), dhcp: true },
      { name: "rest", match: { driver: "virtio*", pci: "*" } },
      { name: "bond1", bond: { members: ["rest"], mode: "lacp", lacp_rate: "fast", hash_policy: "layer3+4" } },
      { name: "anycast", dummy: true, addresses: ["198.51.100.1/32"] },
    ];
    await cairnctl(
      "node",
      "network",
      "set",
      node.nodeId,
      await scratchFile("network.json", JSON.stringify({ interfaces })),
    );
    t.match(await linksOf(), {
      eth0: { master: /^$/ },
      eth1: { master: "bond1" },
      eth2: { master: "bond1" },
      anycast: { kind: "dummy" },
    });
  },
);
