import { type Handlers, type LocalNode, nextChange, type Scope, sleep } from "../../init/plugin.ts";
import { MEBIBYTE, quotaBytes } from "../../lib/backup/settings.ts";
import { RpcError } from "../../lib/rpc/status.ts";
import { UpkeepRpc } from "../../proto/generated/index.ts";
import { REWRITE_DEADLINE_MS, type Usage } from "./database.ts";
import type { Handle } from "./handle.ts";

const TURN_KEY = "defragmenting";
const LEAST_GAIN_BYTES = 64 * MEBIBYTE;
const TRY_AGAIN_MS = 5000;
/** A full disk fails it every time, and each try stalls the member. */
const AFTER_FAILURE_MS = 10 * 60_000;

const { getDatabaseSize, defragmentDatabase } = UpkeepRpc;
export const DatabaseRpc = { getDatabaseSize, defragmentDatabase };

/** It pays when it would at least halve the file, and by an amount that matters. */
export function defragmentingPays({ fileBytes, usedBytes }: Pick<Usage, "fileBytes" | "usedBytes">, quota: number) {
  const gain = fileBytes - usedBytes;
  return gain > usedBytes && gain > Math.min(LEAST_GAIN_BYTES, quota / 2);
}

/** A member answers nothing meanwhile, so another leads if one can. */
async function defragment({ log }: Scope, handle: Handle): Promise<void> {
  await handle.handOver().catch(() => false);
  log.info("defragmenting");
  await handle.database.defragment();
  log.info("defragmented");
  await handle.refresh();
}

/** Defragments if it is this member's turn and every other member is there to keep the quorum. */
async function takeTurn(scope: Scope, handle: Handle): Promise<void> {
  const store = handle.store("upkeep");
  const holder = await store.get(TURN_KEY);
  // A turn in this member's own name is left from before a restart.
  if (holder && holder.value.toString() !== handle.nodeId) return;
  const others = (await handle.members()).filter(({ nodeId, learner }) => nodeId !== handle.nodeId && !learner);
  if ((await Promise.all(others.map(({ nodeId }) => handle.reachable(nodeId)))).includes(false)) return;
  const lease = await store.grantLease(REWRITE_DEADLINE_MS / 1000);
  let failure: unknown;
  try {
    const take = { put: TURN_KEY, value: Buffer.from(handle.nodeId), lease };
    const { succeeded } = await store.transact([holder ?? { key: TURN_KEY, revision: 0n }], [take]);
    if (succeeded) failure = await defragment(scope, handle).catch((error: unknown) => error);
  } finally {
    await store.revokeLease(lease);
  }
  if (!failure) return;
  scope.log.warn("cannot defragment: %s", failure);
  await sleep(scope.signal, AFTER_FAILURE_MS);
}

export async function defragmentWhenItPays(scope: Scope, handle: Handle, { view }: LocalNode): Promise<never> {
  scope.healthy();
  for (;;) {
    await nextChange(scope.signal, [handle.usage]);
    const usage = handle.usage.get();
    if (!usage || handle.status.get().state !== "running") continue;
    if (!defragmentingPays(usage, quotaBytes(view.get()?.configuration))) continue;
    await takeTurn(scope, handle).catch((error: unknown) => {
      if (!(error instanceof RpcError)) throw error;
    });
    await sleep(scope.signal, TRY_AGAIN_MS * Math.random());
  }
}

export function databaseHandlers(scope: Scope, handle: Handle, { view }: LocalNode): Handlers<typeof DatabaseRpc> {
  const size = async () => {
    const { fileBytes, usedBytes } = await handle.database.usage();
    return { nodeId: handle.nodeId, fileBytes, usedBytes, quotaBytes: quotaBytes(view.get()?.configuration) };
  };
  return {
    getDatabaseSize: size,
    async defragmentDatabase(_, { signal }) {
      if (handle.status.get().state === "running") await handle.database.compact(signal);
      await defragment(scope, handle);
      return size();
    },
  };
}
