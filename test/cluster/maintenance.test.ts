// Maintenance mode, what the API shows in place of a shell, and network settings that a sandbox can show.
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import t from "tap";
import { WRONG_CODE_MS } from "../../init/install/pairing.ts";
import { parseEndpoint } from "../../lib/network/endpoint.ts";
import { selfSign } from "../../lib/pki/authority.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { Channel } from "../../lib/rpc/channel.ts";
import { peekCertificates } from "../../lib/rpc/first-contact.ts";
import { Code } from "../../lib/rpc/status.ts";
import { MaintenanceRpc, NodeServiceRpc } from "../../proto/generated/index.ts";
import { startProgram } from "../harness/cairnctl.ts";
import { outputOf, startCluster } from "../harness/cluster.ts";
import { approved, pairingWith, registering, scratchFile } from "../harness/installing.ts";
import { scratch, waitFor } from "../harness/machines.ts";

const cluster = await startCluster(t);
const { local } = cluster;
const { machine: name } = await cluster.json("local", "add", "--no-params");
const machine = await local.machine(name);
const pairing = await pairingWith(cluster, name);
const eventually = (what, check) => waitFor(what, check, { cluster: local });
const linkOf = async (link) => (await cluster.json("node", "links", "paired")).find(({ name }) => name === link);

async function setNetwork(network) {
  const file = await scratchFile("network.json", JSON.stringify(network));
  await outputOf(cluster.cairnctl("node", "network", "set", "paired", file));
}

await t.test("with the code, however it is typed, a machine without parameters shows what it has", async (t) => {
  const typed = [...pairing.slice(0, 3), pairing[3].toLowerCase().replaceAll("-", " ").replaceAll("0", "o")];
  t.match(
    (await cluster.json("node", "links", ...typed)).find(({ name }) => name === "eth0"),
    { mac: machine.mac, state: "up", addresses: [`${machine.address}/24`] },
  );
  t.match(await cluster.json("node", "hardware", ...pairing), { product: "sandbox" });
  t.same(await cluster.json("node", "disks", ...pairing), []);
  t.same(await readdir(machine.data), [], "it has written nothing");
});

await t.test("without the code nothing is answered, and guesses wait for each other", async (t) => {
  const wrong = await cluster.cairnctl("node", "disks", ...pairing.slice(0, 3), "0000-0000-0000-0000");
  t.match(wrong, { code: 1, stdout: /^$/, stderr: /not the pairing code/ });
  t.match(await cluster.cairnctl("node", "disks", "x", ...pairing.slice(0, 2)), {
    code: 1,
    stderr: /maintenance mode/,
  });
  t.match(await cluster.cairnctl("node", "disks", ...pairing.slice(0, 3), "1234"), { code: 2, stderr: /16 letters/ });

  const [keys, { leaf }] = [generateKeyPair(), await peekCertificates(parseEndpoint(machine.endpoint), 10_000)];
  const credentials = { keys, certificate: await selfSign(keys, { commonName: "stranger" }), caCertificate: leaf.raw };
  const stranger = new Channel(parseEndpoint(machine.endpoint), credentials, undefined, { undated: true });
  t.teardown(() => stranger.close());
  await t.rejects(stranger.unary(NodeServiceRpc.getStatus, {}), { code: Code.UNAUTHENTICATED });
  await t.rejects(stranger.unary(MaintenanceRpc.install, {}), { code: Code.UNAUTHENTICATED });
  const began = performance.now();
  const guesses = [1, 2, 3].map((byte) => stranger.unary(MaintenanceRpc.pair, { proof: Buffer.alloc(32, byte) }));
  t.same(
    await Promise.all(guesses.map((guess) => guess.catch(({ code }) => code))),
    Array(3).fill(Code.UNAUTHENTICATED),
  );
  t.ok(performance.now() - began > 2.9 * WRONG_CODE_MS);
});

await t.test("node install gives it its parameters, and the code then opens nothing", async (t) => {
  const install = async (...more) =>
    cluster.cairnctl(
      "node",
      "install",
      ...pairing,
      "--params",
      await registering(cluster, { hostname: "paired" }),
      ...more,
    );
  t.match(await install("--disk", "/dev/sdb"), { code: 1, stderr: /started from its own disk/ });
  t.match(await install(), { code: 0, stderr: /nothing is erased/ });
  t.equal((await approved(cluster, name)).hostname, "paired");
  t.match(await cluster.cairnctl("node", "links", ...pairing), { code: 1, stderr: /not in maintenance mode/ });
});

await t.test("a node shows its processes, sockets, mounts and routes", async (t) => {
  const processes = await cluster.json("node", "processes", "m1");
  t.match(processes[0], { pid: 1, parentPid: 0, command: /\/init/ });
  const etcd = processes.find(({ command }) => command.startsWith("etcd "));
  t.ok(etcd.memoryBytes > 1e6 && etcd.threads > 1);
  const sockets = await cluster.json("node", "sockets", "m1");
  t.match(
    sockets.find(({ local }) => local.endsWith(":7834")),
    { protocol: "tcp", state: "LISTEN", pid: etcd.pid, process: "etcd" },
  );
  const run = (await cluster.json("node", "mounts", "paired")).find(({ target }) => target === "/run");
  t.ok(run.type === "tmpfs" && run.sizeBytes > run.usedBytes);
  t.match(
    (await cluster.json("node", "routes", "paired")).find(({ to }) => to === "0.0.0.0/0"),
    { via: "10.70.0.1", link: "eth0", protocol: "dhcp" },
  );
  for (const what of ["disks", "links", "routes", "processes", "mounts", "sockets", "hardware"])
    t.match(await cluster.cairnctl("node", what, "paired"), { code: 0, stdout: /^[A-Z]/ }, what);
});

await t.test("a capture holds the packets that its filter names, and a bad request says why", async (t) => {
  const file = join(scratch, "capture.pcap");
  const capture = (...options) =>
    cluster.cairnctl("node", "capture", "paired", "--duration=3s", "--yes", ...options, file);
  const send = `const socket = dgram.createSocket("udp4"); let left = 600;
    setInterval(() => { for (const port of [9, 19]) socket.send("to port " + port + ".", port, "${machine.address}"); left-- || process.exit(); }, 100)`;
  const [program, ...args] = await local.fabricCommand([process.execPath, "-e", send]);
  const sender = startProgram(program, args);
  t.teardown(() => void sender.child.kill());
  t.match(await capture("--link=eth0", "--filter=udp port 9"), { code: 0, stderr: /[1-9]\d* packets captured/ });
  const bytes = await readFile(file);
  t.same(
    [bytes.readUInt32LE(), bytes.includes("to port 9."), bytes.includes("to port 19.")],
    [0xa1b2c3d4, true, false],
  );
  t.match(await capture("--link=eth7"), { code: 1, stderr: /no link "eth7"/ });
  t.match(await capture("--link=eth0", "--filter=-w /data/x"), { code: 1, stderr: /syntax error/ });
  t.same(await readFile(file), bytes, "a failure leaves the earlier file");
});

await t.test("a bridge of matched links carries a /32 address, whose gateway is on the link", async (t) => {
  await setNetwork({
    interfaces: [
      { name: "uplink", match: { mac: `${machine.mac.slice(0, -2)}*` } },
      {
        name: "br0",
        bridge: { members: ["uplink"] },
        addresses: [`${machine.address}/32`],
        routes: [{ to: "default", via: "10.70.0.1" }, { to: "10.70.0.0/24" }],
      },
    ],
  });
  t.match(await linkOf("eth0"), { master: "br0" });
  t.match(await linkOf("br0"), { kind: "bridge", addresses: [`${machine.address}/32`] });
  await setNetwork({ interfaces: [{ match: { physical: true }, dhcp: true }] });
  t.equal(await linkOf("br0"), undefined);
});

await t.test("node_address chooses the address that the cluster uses", async (t) => {
  await local.runInFabric(["ip", "address", "add", "192.0.2.1/24", "dev", "br0"]);
  await local.runInFabric(["sysctl", "-w", "net.ipv4.ip_forward=1"]);
  const network = { interfaces: [{ name: "eth0", dhcp: true, addresses: ["192.0.2.7/24"] }] };
  const addressIs = (address) =>
    eventually(address, async () => (await cluster.record(cluster.nodes[1])).status.externalAddress === address);
  await setNetwork({ ...network, node_address: "10.70.0.0/24" });
  t.ok(await addressIs(machine.address));
  await setNetwork({ ...network, node_address: "192.0.2.0/24" });
  t.ok(await addressIs("192.0.2.7"));
  await setNetwork({});
});

await t.test("DHCPv6 gives an address, a route and a name server, which go when it is turned off", async (t) => {
  await local.runInFabric(["ip", "address", "add", "fd00:70::1/64", "dev", "br0", "nodad"]);
  const options = [
    "--no-daemon",
    "--conf-file=/dev/null",
    "--port=0",
    "--leasefile-ro",
    "--interface=br0",
    "--enable-ra",
  ];
  const range = ["--dhcp-range=fd00:70::600,fd00:70::6ff,64", "--dhcp-option=option6:dns-server,[fd00:70::53]"];
  const [program, ...args] = await local.fabricCommand([
    "setpriv",
    "--pdeathsig=KILL",
    "dnsmasq",
    ...options,
    ...range,
  ]);
  const server = startProgram(program, args);
  t.teardown(() => void server.child.kill());
  const isLeased = async () => (await linkOf("eth0")).addresses.some((address) => /^fd00:70::6..\/128/.test(address));
  await setNetwork({ interfaces: [{ name: "eth0", dhcp: true, dhcp6: true }] });
  t.ok(await eventually("a lease", isLeased));
  t.ok(
    await eventually("a route", async () =>
      (await cluster.json("node", "routes", "paired")).some(({ to }) => to === "::/0"),
    ),
  );
  const resolver = () => local.runInSandbox(name, ["node", "-p", 'fs.readFileSync("/etc/resolv.conf", "utf8")']);
  t.ok(await eventually("the name server", async () => (await resolver()).includes("fd00:70::53")));
  await setNetwork({});
  t.ok(await eventually("the lease to go", async () => !(await isLeased())));
});
