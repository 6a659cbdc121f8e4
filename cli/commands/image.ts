import { realpath } from "node:fs/promises";
import { join, resolve } from "node:path";
import { type Command, InvalidArgumentError, Option } from "commander";
import type { BuiltImage } from "../../image/build.ts";
import type { Job } from "../../image/programs.ts";
import { cacheDirectory } from "../../lib/files/user-directories.ts";
import type { KeyPair } from "../../lib/pki/identity.ts";
import { requireHost } from "../../setup/check.mjs";
import { hooksNamed } from "../extensions/extensions.ts";
import {
  type OutputOptions,
  outputOption,
  pluginOption,
  sectorSizeOption,
  show,
  showData,
  subcommand,
  table,
  withoutOption,
} from "../output/output.ts";
import { confirm, interruptibly, progress, UsageError } from "../output/terminal.ts";

interface BuildFlags {
  version?: string;
  strict?: boolean;
  plugin?: string[];
  without?: string[];
  component?: string[];
  firmware?: string[];
  secureBoot?: boolean;
}

interface ExportFlags extends OutputOptions {
  out?: string;
  signingKey?: string;
  deltaFrom?: string;
}

interface WriteFlags extends OutputOptions {
  params: string;
  image?: string;
  sectorSize?: string;
  yes?: boolean;
}

function asJob<T>(work: (job: Job) => Promise<T>): Promise<T> {
  return interruptibly((signal) => work({ onProgress: progress, signal }));
}

/** The packages that the plugins' options, such as `--NAME 1.2`, choose. */
async function chosenReleases(flags: BuildFlags, leftOut: readonly string[] | undefined): Promise<string[]> {
  const present = await hooksNamed("releaseChoice", leftOut);
  return (await hooksNamed("releaseChoice")).flatMap((choice) => {
    const release = Reflect.get(flags, choice.option);
    if (release === undefined) return [];
    if (!present.includes(choice))
      throw new UsageError(`--${choice.option} is for a plugin that --without leaves out.`);
    return choice.packages.map((name) => `${name}=${release}`);
  });
}

async function buildFromSource(
  flags: BuildFlags,
  job: Job,
  bundleKeys?: KeyPair,
): Promise<BuiltImage & { savedBytes?: number }> {
  const { version, strict, plugin, without, firmware } = flags;
  const { buildImage, rebundleInit, versionProblem } = await import("../../image/build.ts");
  const problem = version === undefined ? undefined : versionProblem(version);
  if (problem) throw new UsageError(problem);
  requireHost("image");
  const ownPrograms = await (await import("../../image/own-programs.ts")).readOwnPrograms(flags.component ?? []);
  const init = await rebundleInit(job, plugin, without);
  const alternatives = await chosenReleases(flags, init.leftOut);
  const options = { ...job, ...init, version, strict, alternatives, ownPrograms, firmware };
  const signer = flags.secureBoot
    ? await (await import("../contexts/secure-boot-key.ts")).ownSigner(bundleKeys)
    : undefined;
  const image = await buildImage({ ...options, signer });
  if (!without) return image;
  return { ...image, savedBytes: await (await import("../../image/saving.ts")).reportSaving(options, plugin) };
}

async function checkDeltaBase(path: string): Promise<void> {
  const { deltaFrom } = await (await import("../operations/bundle-upload.ts")).checkBundle(path, "Nothing was built.");
  if (deltaFrom) throw new UsageError(`${path} is itself a delta. Give --delta-from a .bundle file.`);
}

async function build(flags: BuildFlags & ExportFlags): Promise<void> {
  if (flags.deltaFrom !== undefined) await checkDeltaBase(flags.deltaFrom);
  const { exportImage } = await import("../../image/export.ts");
  const directory = resolve(flags.out ?? join(cacheDirectory(), "images"));
  const { ownSigningKey, readSigningKey } = await import("../contexts/signing-key.ts");
  const signer = await (flags.signingKey === undefined ? ownSigningKey() : readSigningKey(flags.signingKey));
  const { files, savedBytes } = await asJob(async (job) => {
    const image = await buildFromSource(flags, job, signer);
    return { files: await exportImage(image, signer, directory, job, flags.deltaFrom), savedBytes: image.savedBytes };
  });
  const result = { ...files, signedBy: Buffer.from(signer.publicKey).toString("base64") };
  show(flags.output, { ...result, ...(savedBytes && { savedBytes }) }, () => table(Object.entries(result)));
}

async function write(name: string, flags: WriteFlags): Promise<void> {
  const { readParametersAndWarn } = await import("../settings/parameters-file.ts");
  const { inspectTarget } = await import("../../image/target.ts");
  const { checkImage, writeImage } = await import("../../image/write.ts");
  const { bytes } = await readParametersAndWarn(flags.params);
  if (flags.image === undefined) requireHost("write", "image");
  else {
    requireHost("write");
    await checkImage(flags.image);
  }
  const target = await inspectTarget(name);
  const sectorBytes = flags.sectorSize ? Number(flags.sectorSize) : target.sectorBytes;
  if (target.sectorBytes && target.sectorBytes !== sectorBytes)
    throw new UsageError(`${name} has sectors of ${target.sectorBytes} bytes. Leave --sector-size out.`);
  for (const input of [flags.image, flags.params]) {
    if (input && (await realpath(input).catch(() => input)) === target.path) {
      throw new Error(`${name} is an input of this command. Name another file to write to.`);
    }
  }
  if (target.contents) await confirm(`Overwrite ${target.path} (${target.contents})? All on it is lost.`, flags.yes);
  await asJob(async (job) => {
    const image = flags.image ?? (await buildFromSource({}, job)).raw;
    await writeImage(image, bytes, { ...target, sectorBytes }, job);
  });
  progress(
    target.kind === "disk"
      ? `Wrote ${target.path}. Boot a machine from it in UEFI mode, with Secure Boot off unless the image is signed.`
      : `Wrote ${target.path}. Before a virtual machine boots it, give it room for data: truncate -s 20G FILE`,
  );
  showData(flags.output, { path: target.path, kind: target.kind });
}

async function serve(flags: { interface: string; params?: string; image?: string; port: number }): Promise<void> {
  const { findLink, serveNetworkBoot } = await import("../../image/media/network-boot.ts");
  const link = findLink(flags.interface);
  const { readSharedParameters } = await import("../settings/parameters-file.ts");
  const parameters = flags.params === undefined ? undefined : await readSharedParameters(flags.params);
  requireHost("serve", "image");
  if (flags.image !== undefined) await (await import("../../image/write.ts")).checkImage(flags.image);
  await asJob(async (job) => {
    const image = resolve(flags.image ?? (await buildFromSource({}, job)).raw);
    const debian = await (await import("../../image/build.ts")).unpackedDebian(job);
    const { findSecureBootKey: findKey } = await import("../contexts/secure-boot-key.ts");
    await serveNetworkBoot({ link, image, debian, parameters, port: flags.port, findKey }, job);
  });
}

function parsePort(text: string): number {
  if (/^\d{1,5}$/.test(text) && Number(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError("Give a port from 1 to 65535, or 0 for any.");
}

async function lock({ upgrade = false, output }: OutputOptions & { upgrade?: boolean }): Promise<void> {
  requireHost("image");
  const { relock } = await import("../../image/relock.ts");
  const changes = await asJob((job) => relock(upgrade, job));
  show(output, changes, () => changes.join("\n") || "No version changed.");
}

export async function addImageCommands(program: Command): Promise<void> {
  const image = subcommand(program, "image", "build disk images, and get them onto machines", "cairnctl image build");

  const building = subcommand(
    image,
    "build",
    "build the disk image, raw and qcow2, the ISO that installs it, and its update bundle",
    "cairnctl image build --version 1.4.0 --out .",
  )
    .option("--version <version>", "the version that its nodes report (default: this package's)")
    .addOption(pluginOption())
    .addOption(withoutOption())
    .option(
      "--component <name=file>",
      "a program of your own in place of the packaged one, such as runc=./runc; may be repeated",
      (value, earlier: string[] = []) => [...earlier, value],
    )
    .option(
      "--firmware <package>",
      "add all the firmware of a Debian package, such as firmware-myricom; may be repeated",
      (value, earlier: string[] = []) => [...earlier, value],
    )
    .option("--delta-from <bundle>", "also write a small update for nodes that run this bundle")
    .option("--out <directory>", "where to put the files (default: the cache directory)")
    .option(
      "--signing-key <file>",
      "signs the bundle (default: signing-key.json in the configuration directory, made if absent)",
    )
    .option("--secure-boot", "sign it with secure-boot.json in the configuration directory, made if absent")
    .option("--strict", "refuse when a locked package version is no longer served")
    .addOption(outputOption())
    .action(build);
  for (const { option, optionHelp, releases } of await hooksNamed("releaseChoice"))
    building.addOption(new Option(`--${option} <release>`, optionHelp).choices(releases));

  subcommand(
    image,
    "write <target>",
    "write the image and a node's parameters to a disk or a file",
    "cairnctl image write --params node.yaml --image cairn-1.4.0.raw /dev/sdX",
  )
    .requiredOption("--params <file>", "the node's parameters")
    .option("--image <file>", "a raw image from image build (default: build one)")
    .addOption(sectorSizeOption("for a file: the logical sectors of the disk that it is meant for (default: 512)"))
    .option("-y, --yes", "overwrite without asking")
    .addOption(outputOption())
    .action(write);

  subcommand(
    image,
    "serve",
    "boot machines over the network, beside its DHCP server, until Ctrl-C",
    "cairnctl image serve --interface eth0 --params rack.yaml",
  )
    .requiredOption("--interface <link>", "the link of this computer that leads to the machines")
    .option("--params <file>", "parameters for every machine; with install.disk they install themselves")
    .option("--image <file>", "a raw image from image build (default: build one)")
    .option("--port <port>", "the TCP port from which machines fetch the system; 0 takes any", parsePort, 0)
    .action(serve);

  subcommand(image, "lock", "lock the packages that image/packages.txt names", "cairnctl image lock --upgrade")
    .option("--upgrade", "move to the newest versions even where the list has not changed")
    .addOption(outputOption())
    .action(lock);
}
