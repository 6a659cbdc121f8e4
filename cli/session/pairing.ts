// Reaching a machine in maintenance mode, with the code from its console.
import { type Command, InvalidArgumentError, Option } from "commander";
import { sameBytes } from "../../lib/formats/protobuf.ts";
import { type Endpoint, formatEndpoint } from "../../lib/network/endpoint.ts";
import { publicKeyOf } from "../../lib/pki/certificates.ts";
import { generateKeyPair, nodeIdFor } from "../../lib/pki/identity.ts";
import { isInMaintenance, pairingProof, parsePairingCode } from "../../lib/pki/pairing.ts";
import { Channel } from "../../lib/rpc/channel.ts";
import { peekCertificates } from "../../lib/rpc/first-contact.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { MaintenanceRpc } from "../../proto/generated/index.ts";
import { UsageError } from "../output/terminal.ts";
import type { GlobalOptions } from "./global-options.ts";
import { onNode, type Target } from "./node-access.ts";

export function codeOption(): Option {
  return new Option("--code <code>", "the pairing code on the console of the machine at --endpoint").argParser(
    (text) => {
      const code = parsePairingCode(text);
      if (!code)
        throw new InvalidArgumentError("A pairing code has 16 letters and digits, such as 7K2M-9QXD-4HTB-W0ZC.");
      return code;
    },
  );
}

/** Nothing but a proof is sent until the machine has proved the code too. */
export async function pair(endpoint: Endpoint, code: string, timeoutMs: number): Promise<Target & { caller: Channel }> {
  const [at, { leaf }] = [formatEndpoint(endpoint), await peekCertificates(endpoint, timeoutMs)];
  const machineKey = publicKeyOf(leaf);
  if (!machineKey || !isInMaintenance(leaf))
    throw new Error(
      `The machine at ${at} is not in maintenance mode: it has its parameters. Name it as a node, without --code.`,
    );
  const [id, keys] = [nodeIdFor(machineKey), generateKeyPair()];
  const certificate = await (await import("../../lib/pki/authority.ts")).selfSign(keys, { commonName: "operator" });
  // The machine's clock may be anywhere.
  const dial = (): Channel =>
    new Channel(endpoint, { keys, certificate, caCertificate: leaf.raw }, id, { undated: true });
  const proofOf = (by: "client" | "machine"): Buffer => pairingProof(code, by, machineKey, keys.publicKey);
  const first = dial();
  const { proof } = await first
    .unary(MaintenanceRpc.pair, { proof: proofOf("client") }, { timeoutMs })
    .catch((error) => {
      if (!failedWith(error, Code.UNAUTHENTICATED)) throw error;
      throw new Error(
        `That is not the pairing code of the machine at ${at}. Its console shows a new one at each boot.`,
      );
    })
    .finally(() => first.close());
  if (!sameBytes(proof, proofOf("machine")))
    throw new Error(
      `What answers at ${at} does not know that code, so it is not your machine. Nothing was sent to it.`,
    );
  return { id, hostname: "", caller: dial(), timeoutMs };
}

/** Like `onNode`, for a command whose NODE may be left out for `directOption` and `codeOption`. */
export function onMachine<Args extends unknown[]>(action: (target: Target, ...args: Args) => Promise<void>) {
  return async function (this: Command, text: string | undefined, ...args: Args): Promise<void> {
    const { endpoint, code, timeout } = this.optsWithGlobals<GlobalOptions & { endpoint?: Endpoint; code?: string }>();
    if (text !== undefined && code === undefined) return onNode(action).call(this, text, ...args);
    if (text !== undefined || !endpoint || !code)
      throw new UsageError(
        "Name a node or, for a machine in maintenance mode, give --endpoint and --code and no node.",
      );
    const target = await pair(endpoint, code, timeout);
    return action(target, ...args).finally(() => target.caller.close());
  };
}
