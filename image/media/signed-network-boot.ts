// Under Secure Boot, iPXE can start only a signed program, and hand it nothing that is trusted. The bare kernel is never
// signed, since anyone could then start it with an initramfs of their own. So the whole medium becomes one kernel image.
import { appendFile, mkdir, readFile, rename, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { MEDIUM } from "../../lib/formats/disk-setup.ts";
import { sameBytes } from "../../lib/formats/protobuf.ts";
import { credentialsInKernel, type SecureBootKey } from "../../lib/pki/boot-policy.ts";
import { fingerprint } from "../../lib/pki/certificates.ts";
import { writeArchive } from "../initramfs.ts";
import { type Job, run } from "../programs.ts";
import type { Signer } from "../signing.ts";
import { joinKernel } from "../unified-kernel.ts";
import { extractSection } from "./medium.ts";

/** The kernel looks for each archive of an initramfs at a multiple of this. */
const ALIGNMENT = 4;

/** Undefined if the medium below `top` is not signed. Throws if it is, and this user does not have its key. */
export async function signerOf(
  top: string,
  findKey: () => Promise<SecureBootKey | undefined>,
): Promise<Signer | undefined> {
  const credentials = credentialsInKernel(await readFile(join(top, MEDIUM.kernel)));
  if (!credentials) return undefined;
  const key = await findKey();
  if (key && sameBytes(key.certificate, credentials.certificate)) return { ...credentials, key };
  throw new Error(
    `The image is signed with the certificate ${fingerprint(credentials.certificate)}. Serve it from where the secure-boot.json with that certificate is.`,
  );
}

/** Makes a signed kernel image that holds these files of `top`, which it takes away. Gives its name in `top`. */
export async function buildSignedMedium(
  debian: string,
  signer: Signer,
  top: string,
  files: readonly string[],
  job: Job,
): Promise<string> {
  job.onProgress("Signing the system for the network boot");
  const section = async (name: string): Promise<string> => {
    await extractSection(join(top, MEDIUM.kernel), `.${name}`, join(top, name));
    return join(top, name);
  };
  const sections = {
    ".osrel": await section("osrel"),
    ".cmdline": await section("cmdline"),
    ".ucode": await section("ucode"),
    ".initrd": await section("initrd"),
    ".linux": await section("linux"),
  };
  const [tree, archive, initramfs] = [join(top, "tree"), join(top, "medium.cpio"), sections[".initrd"]];
  for (const path of files) {
    await mkdir(dirname(join(tree, "medium", path)), { recursive: true });
    await rename(join(top, path), join(tree, "medium", path));
  }
  await writeArchive(debian, tree, archive);
  await run("zstd", ["--quiet", "--rm", "--threads=0", archive], job);
  await appendFile(initramfs, Buffer.alloc(ALIGNMENT - ((await stat(initramfs)).size % ALIGNMENT)));
  await appendFile(initramfs, await readFile(`${archive}.zst`));
  return basename(await joinKernel(debian, sections, signer, top));
}
