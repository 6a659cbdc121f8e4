// Boots machines over the network. dnsmasq, as a proxy beside the network's DHCP server, gives out no addresses and only
// names iPXE as the boot file. iPXE then fetches the kernel and the system over HTTP, which is far quicker than TFTP.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createReadStream } from "node:fs";
import { copyFile, mkdir, mkdtemp, rm, stat, writeFile } from "node:fs/promises";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pipeline } from "node:stream/promises";
import { ESP_PARAMETERS_PATH } from "../../lib/formats/disk-layout.ts";
import { MEDIUM } from "../../lib/formats/disk-setup.ts";
import type { SecureBootKey } from "../../lib/pki/boot-policy.ts";
import { hasCode } from "../../lib/text/errors.ts";
import { excerpt } from "../../lib/text/text.ts";
import type { Job } from "../programs.ts";
import { signProgram } from "../signing.ts";
import { extractMedium, extractSection } from "./medium.ts";
import { buildSignedMedium, signerOf } from "./signed-network-boot.ts";

const [IPXE, SCRIPT] = ["snponly.efi", "autoexec.ipxe"];
/** The sections of the unified kernel, in the order in which the kernel needs them. */
const SECTIONS = ["linux", "ucode", "initrd"];
const MAX_CONNECTIONS = 256;
const SILENCE_MS = 60_000;

export interface Link {
  readonly name: string;
  readonly address: string;
  readonly netmask: string;
}

export interface NetworkBoot {
  readonly link: Link;
  /** A raw disk image. */
  readonly image: string;
  /** The tree of Debian's packages that has iPXE. */
  readonly debian: string;
  readonly parameters: Uint8Array | undefined;
  /** For HTTP. 0 takes any free one. */
  readonly port: number;
  /** Is called only for a signed image. */
  readonly findKey: () => Promise<SecureBootKey | undefined>;
}

/** Throws unless this computer has such a link, with an IPv4 address. */
export function findLink(name: string): Link {
  const links = Object.entries(networkInterfaces()).flatMap(([each, addresses = []]) => {
    const found = addresses.find(({ family, internal }) => family === "IPv4" && !internal);
    return found ? { name: each, address: found.address, netmask: found.netmask } : [];
  });
  const link = links.find((each) => each.name === name);
  if (link) return link;
  const others = links.map((each) => `${each.name} (${each.address})`).join(", ") || "none";
  throw new Error(
    `This computer has no link "${excerpt(name)}" that is up and has an IPv4 address. It has: ${others}.`,
  );
}

/** The files that are served, and iPXE's commands that fetch and start them from a server. */
interface Offer {
  readonly paths: readonly string[];
  /** The one that takes the time. */
  readonly system: string;
  commands(server: string): string[];
}

/** iPXE hands each file that is given a path to the kernel, as a file of the initramfs. */
async function offerParts(top: string, commandLine: string, files: readonly string[]): Promise<Offer> {
  for (const name of SECTIONS) await extractSection(join(top, MEDIUM.kernel), `.${name}`, join(top, name));
  const [kernel, ...archives] = SECTIONS;
  const commands = (server: string): string[] => [
    `kernel ${server}/${kernel} ${commandLine}`,
    ...archives.map((name) => `initrd ${server}/${name}`),
    ...files.map((path) => `initrd ${server}/${path} /medium/${path} mkdir=-1`),
    "boot",
  ];
  return { paths: [...SECTIONS, ...files], system: MEDIUM.system, commands };
}

function offerWhole(program: string): Offer {
  return { paths: [program], system: program, commands: (server) => [`chain ${server}/${program}`] };
}

function bootScript(address: string, port: number, { commands }: Offer): string {
  return [
    "#!ipxe",
    // iPXE takes over the firmware's lease, but leaves its link closed.
    `isset \${ip} && ifopen || dhcp`,
    // A network card may bring an iPXE that cannot hand files over. Only a recent one has this setting.
    `isset \${cwduri} || chain --replace tftp://${address}/${IPXE}`,
    "imgfree",
    ...commands(`http://${address}:${port}`),
    "",
  ].join("\n");
}

async function serveFiles(
  top: string,
  { paths, system }: Offer,
  { link, port }: NetworkBoot,
  job: Job,
): Promise<Server> {
  const server = createServer(async ({ url = "", socket }, response) => {
    const [path, client] = [paths.find((each) => url === `/${each}`), socket.remoteAddress];
    if (!path) return void response.writeHead(404).end();
    try {
      response.writeHead(200, { "content-length": (await stat(join(top, path))).size });
      await pipeline(createReadStream(join(top, path), { highWaterMark: 2 ** 20 }), response);
      if (path === system) job.onProgress(`${client} has fetched the system`);
    } catch {
      if (!job.signal?.aborted) job.onProgress(`${client} broke off while it fetched ${path}`);
    }
  });
  server.maxConnections = MAX_CONNECTIONS;
  server.timeout = SILENCE_MS;
  await once(server.listen(port, link.address), "listening").catch((error) => {
    throw hasCode(error, "EADDRINUSE", "EACCES") ? new Error(`Cannot listen on port ${port}. Choose another.`) : error;
  });
  return server;
}

/** Runs until the job is aborted. */
async function runProxy(tftp: string, { name, address, netmask }: Link, { signal, onProgress }: Job): Promise<void> {
  // Firmware gives the architecture x86-64 under either of two numbers.
  const offers = ["x86-64_EFI", "BC_EFI"].flatMap((architecture) => [
    `--pxe-service=tag:!ipxe,${architecture},Cairn,${IPXE}`,
    `--pxe-service=tag:ipxe,${architecture},Cairn,${SCRIPT}`,
  ]);
  const options = [
    ["--no-daemon", "--conf-file=/dev/null", "--log-facility=-", "--port=0", "--leasefile-ro"],
    [`--interface=${name}`, "--except-interface=lo", "--bind-interfaces", `--dhcp-range=${address},proxy,${netmask}`],
    ["--dhcp-userclass=set:ipxe,iPXE", ...offers, "--enable-tftp", `--tftp-root=${tftp}`],
  ].flat();
  const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin`, LC_ALL: "C" };
  const child = spawn("setpriv", ["--pdeathsig=KILL", "dnsmasq", ...options], {
    env,
    signal,
    stdio: ["ignore", "ignore", "pipe"],
  });
  let last = "";
  createInterface(child.stderr).on("line", (line) => {
    last = line || last;
    const client = / sent .*\.efi to (\S+)/.exec(line)?.[1];
    if (client) onProgress(`${client} is booting`);
    if (line.includes("TFTP root is")) onProgress(`Serving on ${name} (${address}). Ctrl-C ends it.`);
  });
  await once(child, "close").catch(() => {});
  if (signal?.aborted) return;
  throw new Error(`${last}\nNetwork boot needs root, and the UDP ports 67, 69 and 4011 of ${name}.`);
}

/** Serves until the job is aborted. */
export async function serveNetworkBoot(boot: NetworkBoot, job: Job): Promise<void> {
  const { link, image, debian, parameters } = boot;
  const top = await mkdtemp(join(tmpdir(), "cairn-serve-"));
  let server: Server | undefined;
  try {
    const commandLine = await extractMedium(image, top, job);
    const signer = await signerOf(top, boot.findKey);
    if (parameters) await writeFile(join(top, ESP_PARAMETERS_PATH), parameters);
    const files = [MEDIUM.kernel, MEDIUM.system, ...(parameters ? [ESP_PARAMETERS_PATH] : [])];
    const offer = signer
      ? offerWhole(await buildSignedMedium(debian, signer, top, files, job))
      : await offerParts(top, commandLine, files);
    server = await serveFiles(top, offer, boot, job);
    const [tftp, { port }] = [join(top, "tftp"), server.address() as AddressInfo];
    await mkdir(tftp);
    const ipxe = [join(debian, "usr/lib/ipxe", IPXE), join(tftp, IPXE)] as const;
    await (signer ? signProgram(signer.key, ...ipxe) : copyFile(...ipxe));
    await writeFile(join(tftp, SCRIPT), bootScript(link.address, port, offer));
    await runProxy(tftp, link, job);
  } finally {
    server?.close().closeAllConnections();
    await rm(top, { recursive: true });
  }
}
