import {
  type Application,
  type Judgement,
  type LeaderContext,
  type Node,
  NodeState,
  type Scope,
} from "cairn-os/plugin";
import { keyAt, tpmFingerprintOf } from "cairn-os/plugin/attestation";
import type { Challenge, TpmKeys } from "cairn-os/plugin/messages";
import { type Call, Code, type Init, RpcError, refuseFaults } from "cairn-os/plugin/rpc";
import { termOf } from "../curator/api.ts";
import { Challenges } from "./challenges.ts";
import { answersChallenge, bootFault } from "./evidence.ts";
import { secureBootFault } from "./secure-boot.ts";
import type { AdmissionSettings } from "./settings.ts";

type Context = LeaderContext<AdmissionSettings>;
/** The TPM that a node has proved to hold, or why it has proved none. */
type Outcome = { readonly fingerprint: string; readonly fault?: never } | { readonly fault: string };

const STALE = "its quote was not made for a challenge that is open, so it may be a replay";

/** Attested admission during one term. */
class Judge {
  readonly #context: Context;
  readonly #challenges = new Challenges();

  constructor(context: Context) {
    this.#context = context;
  }

  async challenge(scope: Scope, keys: TpmKeys, { caller }: Call): Promise<Init<Challenge>> {
    if (!caller.publicKey) throw new RpcError(Code.UNAUTHENTICATED, "this call needs a client certificate");
    if (!keyAt(keys.endorsementKey) || !keyAt(keys.attestationKey)) refuseFaults(["both keys must be points of P-256"]);
    if (!this.#entryOf(tpmFingerprintOf(keys.endorsementKey))) return {};
    return this.#challenges.make(scope, keys, caller.publicKey);
  }

  admitNode(application: Application): Judgement | undefined {
    const { node } = application;
    if (node.state !== NodeState.NODE_STATE_NEW) return undefined;
    const outcome = this.#examine(application);
    if (outcome.fault !== undefined) return { waitingFor: outcome.fault };
    const { fingerprint: tpmFingerprint } = outcome;
    const holder = this.#holderOf(tpmFingerprint);
    if (holder) return { waitingFor: `its TPM is that of ${holder.hostname} (${holder.id}); decommission that node` };
    return { approvedAs: this.#entryOf(tpmFingerprint)?.hostname || node.hostname, tpmFingerprint };
  }

  /** A node that an operator has let in needs no quote, until it has given a good one. */
  admitUnlock(application: Application): Judgement | undefined {
    const { tpmFingerprint: known } = application.node;
    const outcome = this.#examine(application);
    if (!known) return outcome.fault === undefined ? { tpmFingerprint: outcome.fingerprint } : undefined;
    // A node sends one attestation to several contacts, and must wait for the answer to the copy that came first.
    if (outcome.fault === STALE) throw new RpcError(Code.UNAVAILABLE, STALE);
    const fault = outcome.fault ?? (outcome.fingerprint !== known && "it has another TPM than it was admitted with");
    return fault
      ? { refusal: `the cluster keeps its part of the disk's key from this node, because ${fault}` }
      : undefined;
  }

  #entryOf(fingerprint: string): AdmissionSettings["tpms"][number] | undefined {
    return this.#context.settings.get().tpms.find((entry) => entry.fingerprint.toLowerCase() === fingerprint);
  }

  #holderOf(fingerprint: string): Node | undefined {
    const nodes = [...termOf(this.#context).state.records.values()].map(({ node }) => node);
    return nodes.find(
      (node) => node.tpmFingerprint === fingerprint && node.state !== NodeState.NODE_STATE_DECOMMISSIONED,
    );
  }

  #examine({ node, attestation, provenKey }: Application): Outcome {
    const keys = attestation?.keys;
    const fingerprint = keys
      ? tpmFingerprintOf(keys.endorsementKey)
      : node.tpmFingerprint || node.status?.tpmFingerprint;
    if (!fingerprint) return { fault: "it has shown no TPM" };
    if (!this.#entryOf(fingerprint)) return { fault: `its TPM is not in admission.tpms: ${fingerprint}` };
    if (!attestation || !keys) return { fault: `it has given no quote${whyNoQuote(node)}` };
    const { challengeId } = attestation;
    if (!this.#challenges.isOpen(challengeId)) return { fault: STALE };
    if (!answersChallenge(attestation, this.#challenges.secretOf(challengeId, keys, provenKey))) {
      return { fault: "its quote does not prove that it holds the TPM" };
    }
    this.#challenges.close(challengeId);
    const trusted = termOf(this.#context).state.configuration.get().updateConfig?.trustedKeys ?? [];
    const fault = bootFault(attestation, trusted);
    return fault === undefined ? { fingerprint } : { fault };
  }
}

function whyNoQuote(node: Node): string {
  const fault = secureBootFault(node);
  return fault ? `: ${fault}` : "";
}

const judges = new WeakMap<Context, Judge>();

/** Each term has a context of its own, and so its own challenges. */
export function judgeOf(context: Context): Judge {
  const judge = judges.get(context) ?? new Judge(context);
  judges.set(context, judge);
  return judge;
}
