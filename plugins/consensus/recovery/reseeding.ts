import { randomUUID } from "node:crypto";
import { readdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { execute, type Scope } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { syncDirectory } from "cairn-os/plugin/files";
import { StoredMember } from "cairn-os/plugin/messages";
import { generateKeyPair } from "cairn-os/plugin/pki";
import { peerUrl } from "../member-configuration.ts";
import type { MemberState } from "../member-state.ts";
import { foundingRole } from "../peer-authority.ts";

/** This is more revisions than etcd can write in a second. */
const REVISIONS_A_SECOND = 20_000;
const LEAST_BUMP = 1_000_000_000;

export interface Seed {
  readonly path: string;
  /** A snapshot ends with a checksum; a member's own file does not. */
  readonly checksummed: boolean;
  readonly incarnation: string;
  readonly previousEpoch: number;
  readonly epoch: number;
}

/**
 * How far a recovery raises etcd's revision. Epochs count seconds, so the result exceeds every revision that a watcher
 * has seen, even after an earlier restore.
 */
export function revisionBump({ previousEpoch, epoch }: Pick<Seed, "previousEpoch" | "epoch">): number {
  return Math.max(LEAST_BUMP, (epoch - previousEpoch) * REVISIONS_A_SECOND);
}

async function syncTree(top: string): Promise<void> {
  for (const name of await readdir(top, { recursive: true })) await syncDirectory(join(top, name));
  for (const directory of [top, dirname(top)]) await syncDirectory(directory);
}

/**
 * Makes this node the only member of a new etcd cluster with the seed's keys. A new CA for peers shuts out every former
 * member. One write commits the change: an interruption before it loses nothing, and after it the member's next start
 * finishes the work.
 */
export async function reseed(
  scope: Scope,
  node: PrivilegedNode,
  state: MemberState,
  seed: Seed,
): Promise<StoredMember> {
  const { path, checksummed, incarnation, epoch } = seed;
  const staged = state.stagedData(epoch);
  const flags = {
    "data-dir": staged,
    name: node.id,
    "initial-cluster": `${node.id}=${peerUrl(node.id)}`,
    "initial-advertise-peer-urls": peerUrl(node.id),
    "initial-cluster-token": randomUUID(),
    "skip-hash-check": !checksummed,
    "bump-revision": revisionBump(seed),
    "mark-compacted": true,
  };
  const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
  await execute(scope, "etcdutl", ["snapshot", "restore", path, ...args]);
  await syncTree(staged);
  const caKeys = generateKeyPair();
  const role = { ...(await foundingRole(caKeys, node.id, node.keys.publicKey)), incarnation, epoch };
  const member = StoredMember.create({ role, caKey: caKeys.seed, renewalKey: caKeys.seed, epoch });
  await state.save(member);
  return member;
}
