// The node's part in attested admission: its TPM reads the leader's challenge, and quotes this boot's measurements.
import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Init } from "../../../lib/formats/protobuf.ts";
import { PCR, renderBootCredentials } from "../../../lib/pki/boot-policy.ts";
import { ATTESTATION_KEY_ATTRIBUTES, pointIn, tpmFingerprintOf } from "../../../lib/pki/tpm-keys.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import type { Attestation, Challenge, TpmKeys } from "../../../proto/generated/index.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Scope } from "../../runtime/scope.ts";
import { Value } from "../../runtime/value.ts";
import type { MeasuredBoot } from "../../storage/encryption/measured-boot.ts";
import { withScratch } from "../../storage/encryption/scratch.ts";
import type { Tpm } from "../../storage/encryption/tpm.ts";
import { firmwareEventsIn } from "./event-log.ts";

/** A key that the TPM has made. Its context is good until the machine restarts. */
interface Primary {
  readonly point: Buffer;
  readonly context: Buffer;
}

export type AskForChallenge = (keys: TpmKeys) => Promise<Challenge>;

export class Prover {
  /** Empty until the endorsement key has been read. */
  readonly fingerprint = new Value("");
  readonly #tpm: Tpm;
  readonly #boot: Pick<MeasuredBoot, "evidence">;
  readonly #readLog: () => Promise<Buffer>;
  readonly #mutex = new Mutex();
  #endorsement: Primary | undefined;
  #attestation: Primary | undefined;

  constructor(tpm: Tpm, boot: Pick<MeasuredBoot, "evidence">, readLog: () => Promise<Buffer>) {
    this.#tpm = tpm;
    this.#boot = boot;
    this.#readLog = readLog;
  }

  /** Reads the TPM's fingerprint, if there is a TPM that gives one. */
  async identify(scope: Scope): Promise<void> {
    if (!this.#tpm.isPresent()) return;
    await this.#mutex
      .run(() => this.#endorsementKey(scope))
      .catch((error: unknown) => scope.log.warn("the TPM gives no endorsement key: %s", messageOf(error)));
  }

  /** Undefined if the machine cannot attest, or the cluster gives no challenge. The cluster says what follows from that. */
  attest(scope: Scope, ask: AskForChallenge): Promise<Init<Attestation> | undefined> {
    return this.#mutex
      .run(() => this.#attest(scope, ask))
      .catch((error: unknown) => {
        scope.signal.throwIfAborted();
        scope.log.debug("no attestation was made: %s", messageOf(error));
        return undefined;
      });
  }

  async #attest(scope: Scope, ask: AskForChallenge): Promise<Init<Attestation> | undefined> {
    const evidence = await this.#boot.evidence(scope);
    if (!evidence?.enforced) return undefined;
    const endorsement = await this.#endorsementKey(scope);
    const algorithm = "--key-algorithm=ecc256:ecdsa-sha256:null";
    this.#attestation ??= await this.#makeKey(scope, (context, area) => [
      ...["createprimary", "--hierarchy=e", algorithm, `--attributes=${ATTESTATION_KEY_ATTRIBUTES}`],
      ...[`--key-context=${context}`, `--output=${area}`],
    ]);
    const keys = { endorsementKey: endorsement.point, attestationKey: this.#attestation.point };
    const { id, credential } = await ask(keys);
    if (credential.length === 0) return undefined;
    const { credentials, pcrs, argumentsSignature } = evidence;
    return {
      ...(await this.#quote(scope, { ek: endorsement.context, ak: this.#attestation.context, credential })),
      ...firmwareEventsIn(await this.#readLog()),
      keys,
      challengeId: id,
      imagePcr: pcrs.image,
      argumentsPcr: pcrs.arguments,
      extensionsPcr: pcrs.extensions,
      bootCredentials: renderBootCredentials(credentials),
      argumentsSignature,
    };
  }

  async #endorsementKey(scope: Scope): Promise<Primary> {
    this.#endorsement ??= await this.#makeKey(scope, (context, area) => [
      "createek",
      "--key-algorithm=ecc",
      `--ek-context=${context}`,
      `--public=${area}`,
    ]);
    this.fingerprint.set(tpmFingerprintOf(this.#endorsement.point));
    return this.#endorsement;
  }

  #makeKey(scope: Scope, command: (context: string, area: string) => string[]): Promise<Primary> {
    return withScratch(async (directory) => {
      const [context, area] = [join(directory, "context"), join(directory, "area")];
      await this.#tpm.run(scope, command(context, area));
      return { context: await readFile(context), point: pointIn(await readFile(area)) };
    });
  }

  #quote(scope: Scope, files: Record<"ek" | "ak" | "credential", Uint8Array>) {
    return withScratch(async (directory) => {
      const at = (name: string): string => join(directory, name);
      const run = (...args: string[]) => this.#tpm.run(scope, args);
      for (const [name, content] of Object.entries(files)) await writeFile(at(name), content);
      await run("startauthsession", "--policy-session", `--session=${at("session")}`);
      try {
        await run("policysecret", `--session=${at("session")}`, "--object-context=e");
        await run(
          ...["activatecredential", `--credentialedkey-context=${at("ak")}`, `--credentialkey-context=${at("ek")}`],
          ...[`--credentialkey-auth=session:${at("session")}`, `--credential-blob=${at("credential")}`],
          `--certinfo-data=${at("secret")}`,
        );
      } finally {
        // A TPM has room for only a few sessions.
        await run("flushcontext", at("session"));
      }
      await run(
        ...["quote", `--key-context=${at("ak")}`, `--pcr-list=sha256:${Object.values(PCR).join(",")}`],
        ...[`--qualification=${at("secret")}`, `--message=${at("quote")}`, `--signature=${at("signature")}`],
        "--format=plain",
      );
      return { quote: await readFile(at("quote")), quoteSignature: await readFile(at("signature")) };
    });
  }
}
