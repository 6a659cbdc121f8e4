import { createHash } from "node:crypto";
import type { LeaderContext, Scope } from "cairn-os/plugin";
import { type GetSignedArgumentsRequest, KernelArgumentsRpc, SignedArguments } from "cairn-os/plugin/messages";
import { Code, RpcError } from "cairn-os/plugin/rpc";

const MAX_BYTES = 64 * 1024;

function keyOf(request: GetSignedArgumentsRequest): string {
  if (!/^[0-9a-f]{64}$/.test(request.certificateFingerprint))
    throw new RpcError(Code.INVALID_ARGUMENT, "certificate_fingerprint must be 64 hexadecimal digits");
  const digest = createHash("sha256").update(JSON.stringify(request.arguments)).digest("hex");
  return `signed-arguments/${request.certificateFingerprint}/${digest}`;
}

/** Keeps signed kernel arguments at the leader. The firmware and the TPM check the signatures, so the leader need not. */
export function serveSignedArguments(scope: Scope, context: LeaderContext<unknown>): void {
  context.serve(scope, KernelArgumentsRpc, {
    async putSignedArguments(signed) {
      const [key, bytes] = [keyOf(signed), SignedArguments.encode(signed)];
      if (!signed.tried || Boolean(signed.kept) !== signed.arguments.length > 0)
        throw new RpcError(Code.INVALID_ARGUMENT, "tried is always needed, and kept exactly if there are arguments");
      if (bytes.length > MAX_BYTES) throw new RpcError(Code.INVALID_ARGUMENT, "it is over the limit of 64 KiB");
      await context.store.change(() => ({ put: { [key]: bytes } }));
      return {};
    },
    async getSignedArguments(request) {
      const bytes = await context.store.get(keyOf(request));
      if (!bytes) throw new RpcError(Code.NOT_FOUND, "these arguments have not been signed with that certificate");
      return SignedArguments.decode(bytes);
    },
  });
}
