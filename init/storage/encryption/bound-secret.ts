// Seals the machine secret to the policy of lib/pki/boot-policy.ts. The secret crosses the TPM's bus only in sessions that
// are salted and encrypted.
//
// The object's password is the volume's ID, which is no secret. It keeps the secret out of the memory of a boot that
// goes on to open another volume, whose owner could read that memory.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import {
  type Approval,
  argumentsPolicy,
  imagePolicy,
  PCR,
  publicAreaOf,
  sealingPolicy,
  signedMessageOf,
  tpmNameOf,
} from "../../../lib/pki/boot-policy.ts";
import type { Scope } from "../../runtime/scope.ts";
import type { BootEvidence } from "./measured-boot.ts";
import { withScratch } from "./scratch.ts";
import type { Tpm } from "./tpm.ts";

/** It differs from the unbound secret's, so that a secret is in its new place before it leaves the old one. */
export const BOUND_HANDLE = "0x8100ca13";
/** Without "userwithauth", the password alone opens nothing. */
const ATTRIBUTES = "fixedtpm|fixedparent|adminwithpolicy|noda";

export interface Binding {
  readonly evidence: BootEvidence;
  /** In hex. */
  readonly volumeId: string;
}

interface Session {
  readonly session: string;
  readonly parent: string;
  /** Writes a file for a program to read, and gives its path. */
  file(name: string, content?: Uint8Array): Promise<string>;
}

/** A TPM has room for only a few sessions, and the kernel does not end those that a program has saved. */
function withSession<T>(scope: Scope, tpm: Tpm, kind: "hmac" | "policy", work: (session: Session) => Promise<T>) {
  return withScratch(async (directory) => {
    const [session, parent] = [join(directory, "session"), await tpm.createParent(scope, directory)];
    const file: Session["file"] = async (name, content = new Uint8Array()) => {
      await writeFile(join(directory, name), content);
      return join(directory, name);
    };
    await tpm.run(scope, [
      "startauthsession",
      `--${kind}-session`,
      `--tpmkey-context=${parent}`,
      `--session=${session}`,
    ]);
    try {
      return await work({ session, parent, file });
    } finally {
      await tpm.run(scope, ["flushcontext", session], { accept: [0, 1] });
    }
  });
}

/** Replaces the bound secret that was there. */
export function sealBound(scope: Scope, tpm: Tpm, secret: Uint8Array, { evidence, volumeId }: Binding): Promise<void> {
  return withSession(scope, tpm, "hmac", async ({ session, parent, file }) => {
    const policy = await file("policy", sealingPolicy(evidence.credentials.certificate, evidence.pcrs.firmwareKeys));
    await tpm.run(scope, ["sessionconfig", "--enable-decrypt", session]);
    await tpm.store(scope, parent, BOUND_HANDLE, secret, [
      `--attributes=${ATTRIBUTES}`,
      `--policy=${policy}`,
      `--key-auth=hex:${volumeId}`,
      `--parent-auth=session:${session}`,
    ]);
  });
}

/** Throws unless the TPM finds that this boot meets the policy. */
export function unsealBound(scope: Scope, tpm: Tpm, { evidence, volumeId }: Binding): Promise<Buffer> {
  const { credentials, pcrs, argumentsSignature } = evidence;
  const { certificate } = credentials;
  return withSession(scope, tpm, "policy", async ({ session, file }) => {
    const area = publicAreaOf(certificate);
    const sized = await file("public", Buffer.concat([Uint8Array.of(area.length >> 8, area.length), area]));
    const [key, name, ticket] = [await file("key"), await file("name", tpmNameOf(certificate)), await file("ticket")];
    const extend = (command: string, ...args: string[]) => tpm.run(scope, [command, `--session=${session}`, ...args]);
    const requirePcrs = (...registers: number[]) => extend("policypcr", `--pcr-list=sha256:${registers.join(",")}`);
    const approve = async (approval: Approval, signature: Uint8Array | undefined): Promise<void> => {
      await tpm.run(scope, [
        "verifysignature",
        `--key-context=${key}`,
        "--hash-algorithm=sha256",
        "--scheme=rsassa",
        `--message=${await file("message", signedMessageOf(approval))}`,
        `--signature=${await file("signature", signature)}`,
        `--ticket=${ticket}`,
      ]);
      await extend(
        "policyauthorize",
        `--input=${await file("approved", approval.digest)}`,
        `--qualification=${Buffer.from(approval.step).toString("hex")}`,
        `--name=${name}`,
        `--ticket=${ticket}`,
      );
    };

    await tpm.run(scope, ["loadexternal", "--hierarchy=o", `--public=${sized}`, `--key-context=${key}`]);
    await requirePcrs(PCR.image);
    await approve(imagePolicy(pcrs.image), credentials.imageSignature);
    await requirePcrs(PCR.arguments, PCR.extensions);
    await approve(argumentsPolicy(certificate, pcrs.arguments, pcrs.extensions), argumentsSignature);
    await requirePcrs(PCR.firmwareKeys);
    await extend("policyauthvalue");
    await tpm.run(scope, ["sessionconfig", "--enable-encrypt", session]);
    const [output, authority] = [await file("secret"), `--auth=session:${session}+hex:${volumeId}`];
    await tpm.run(scope, ["unseal", `--object-context=${BOUND_HANDLE}`, authority, `--output=${output}`]);
    return readFile(output);
  });
}
