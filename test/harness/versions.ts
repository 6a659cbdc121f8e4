import { createReadStream } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ownSigningKey } from "../../cli/contexts/signing-key.ts";
import { buildImage } from "../../image/build.ts";
import { writeBundle } from "../../image/bundle.ts";
import { writeDelta } from "../../image/delta.ts";
import type { Signer } from "../../image/signing.ts";
import { openBundle } from "../../lib/bundle/reader.ts";
import { smallBundle } from "./bundles.ts";
import { scratch } from "./machines.ts";

/** Kubernetes is two thirds of a bundle, and an emulated machine takes minutes over it. */
const without = [
  "kube-apiserver",
  "kube-controller-manager",
  "kube-scheduler",
  "kubelet",
  "kube-proxy",
  "unbound",
  "unbound-control",
  "containerd",
  "containerd-shim-runc-v2",
  "ctr",
  "runc",
];

/** Options for a cluster that `bundleOf` makes further versions for. */
export const VERSION_1 = { driver: "qemu", version: "1", without } as const;

/** The path of a real bundle that test clusters trust. `program` is the source of another PID 1. */
export async function bundleOf(version: string, program?: string, signer?: Signer): Promise<string> {
  const job = { onProgress: (message: string) => console.error(`# ${message}`) };
  const [path, init] = [join(scratch, `${version}.bundle`), program && join(scratch, `${version}.init`)];
  if (init) await writeFile(init, program);
  await writeBundle(await buildImage({ ...job, version, init, without, signer }), await ownSigningKey(), path, job);
  return path;
}

/** The path of a delta between two bundles, beside the second. */
export async function deltaBetween(base: string, target: string): Promise<string> {
  const output = target.replace(/bundle$/, "delta");
  await writeDelta({ base, target, output }, await ownSigningKey(), { onProgress() {} });
  return output;
}

/** The path of a small bundle that test clusters trust, and that claims to have these components. */
export async function bundleWith(components: Record<string, string>): Promise<string> {
  const path = join(scratch, `${crypto.randomUUID()}.bundle`);
  await writeFile(
    path,
    smallBundle(await ownSigningKey(), (manifest) => ({ ...manifest, components })),
  );
  return path;
}

export async function componentsIn(bundle: string): Promise<Record<string, string>> {
  const pieces = createReadStream(bundle);
  return (await openBundle(pieces).finally(() => pieces.destroy())).manifest.components;
}
