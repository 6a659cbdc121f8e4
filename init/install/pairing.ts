import { timingSafeEqual } from "node:crypto";
import { setTimeout as delay } from "node:timers/promises";
import { selfSign } from "../../lib/pki/authority.ts";
import { generateKeyPair, nodeIdFor } from "../../lib/pki/identity.ts";
import { MAINTENANCE_UNIT, newPairingCode, pairingProof } from "../../lib/pki/pairing.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import type { Call } from "../api/call.ts";
import type { ServerIdentity } from "../api/connections/listener.ts";
import { Mutex } from "../runtime/mutex.ts";
import { Value } from "../runtime/value.ts";

export const WRONG_CODE_MS = 1000;
/** Each command pairs with a key of its own. The oldest are forgotten. */
const MAX_KEYS = 256;

const hex = (key: Uint8Array): string => Buffer.from(key).toString("hex");

/** The machine's side of the pairing. Its key and its code last for one boot. */
export class Pairing {
  readonly code = newPairingCode();
  readonly keys = generateKeyPair();
  readonly id = nodeIdFor(this.keys.publicKey);
  readonly hasOperator = new Value(false);
  readonly #attempts = new Mutex();
  #paired: readonly string[] = [];

  async identity(): Promise<ServerIdentity> {
    const { id, keys } = this;
    const chain = [await selfSign(keys, { commonName: id, organization: MAINTENANCE_UNIT, dnsNames: [id] })];
    const isPaired = (key: Uint8Array): boolean => this.#paired.includes(hex(key));
    return { keys, chain, trustedCa: undefined, trustedOwnerKey: undefined, isPaired };
  }

  /** Gives the machine's own proof. A wrong one holds up every later attempt, whether or not its caller waits. */
  pair(proof: Uint8Array, { caller: { publicKey }, signal }: Pick<Call, "caller" | "signal">): Promise<Uint8Array> {
    return this.#attempts.run(async () => {
      signal.throwIfAborted();
      const expected = publicKey && pairingProof(this.code, "client", this.keys.publicKey, publicKey);
      if (expected?.length !== proof.length || !timingSafeEqual(expected, proof) || !publicKey) {
        await delay(WRONG_CODE_MS);
        throw new RpcError(Code.UNAUTHENTICATED, "that is not this machine's pairing code");
      }
      this.#paired = [...this.#paired.slice(1 - MAX_KEYS), hex(publicKey)];
      this.hasOperator.set(true);
      return pairingProof(this.code, "machine", this.keys.publicKey, publicKey);
    });
  }
}
