import { type Child, nextChange, runProcess, type Scope, Value, type Watchable } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { type BootstrapParameters, ConsensusRole, type StoredMember } from "cairn-os/plugin/messages";
import { sameBytes } from "cairn-os/plugin/rpc";
import { messageOf } from "cairn-os/plugin/text";
import type { ConsensusStatus } from "./api.ts";
import { hintsAtChange, parseEtcdLine } from "./etcd/etcd-log.ts";
import { Handle } from "./handle.ts";
import {
  clientUrl,
  etcdFlags,
  type MemberConfiguration,
  type MemberPaths,
  memberFaults,
} from "./member-configuration.ts";
import { MemberState } from "./member-state.ts";
import { AUTHORITY_KEY, decodeAuthority, storeAuthority } from "./peer-authority.ts";
import { PeerRenewal } from "./peer-renewal.ts";
import { acceptedBy, followTrust, givenRole } from "./peer-trust.ts";
import { rebuild, serveRebuild } from "./recovery/rebuild.ts";
import { followMovedPeers, memberGuard } from "./upkeep/address-changes.ts";
import { DatabaseRpc, databaseHandlers, defragmentWhenItPays } from "./upkeep/defragmentation.ts";
import { keepQuota } from "./upkeep/quota.ts";

const LOOK_AGAIN_MS = 2000;
/** Neither an election nor catching up counts as a problem for this long. In a small cluster both take less. */
const PATIENCE_MS = 10_000;

const TROUBLE: Record<Exclude<ConsensusStatus["state"], "running">, string> = {
  stopped: "etcd does not answer yet; after a restart it waits for a quorum of its members",
  learning: "etcd is catching up with the other members",
  leaderless: "etcd has no leader: a quorum of its members is not in reach",
};

/**
 * Polls etcd's status. `hintedAt` is when etcd last logged a change. The status shows that change a moment later, so
 * polls are frequent at first and then slow down.
 */
async function watchEtcd(scope: Scope, handle: Handle, hintedAt: Watchable<number>): Promise<never> {
  for (let wellAt = performance.now(); ; ) {
    const { state } = await handle.refresh();
    const now = performance.now();
    if (state === "running") {
      wellAt = now;
      scope.healthy();
    } else if (now - wellAt > PATIENCE_MS) scope.problem(TROUBLE[state]);
    await nextChange(scope.signal, [hintedAt], Math.min(LOOK_AGAIN_MS, 2 + now - hintedAt.get()));
  }
}

/** Keeps the CRL current, for etcd now and for its next start, and stores the CA's key for renewals. */
export async function followRevocations(
  scope: Scope,
  handle: Handle,
  state: MemberState,
  member: StoredMember,
): Promise<void> {
  scope.healthy();
  for await (const { put } of handle.store("pki").follow(scope.signal, AUTHORITY_KEY)) {
    if (!put[0] || !member.role) continue;
    const { crl, caKey } = decodeAuthority(put[0].value);
    if (sameBytes(crl, member.role.initialCrl) && sameBytes(caKey, member.renewalKey)) {
      await state.repeatFailedSave(member);
      continue;
    }
    await state.renderCrl(crl);
    member.renewalKey = caKey;
    member.role.initialCrl = crl;
    await state.save(member);
  }
}

async function openMember(
  scope: Scope,
  node: PrivilegedNode,
  state: MemberState,
  bootstrap: BootstrapParameters | undefined,
): Promise<StoredMember> {
  await state.settle();
  const given = givenRole(node);
  if (given) return state.adopt(given);
  if (bootstrap?.restore && !(await state.isStored())) {
    await (await import("./recovery/restore.ts")).awaitRestore(scope, node, state, bootstrap);
  }
  return state.found(node.keys);
}

/** Runs this node's etcd. Resolves to its handle once others may use it. */
export async function runMember(
  scope: Scope,
  node: PrivilegedNode,
  paths: MemberPaths,
  bootstrap: BootstrapParameters | undefined,
): Promise<Handle> {
  const state = new MemberState(paths);
  let member = await openMember(scope, node, state, bootstrap);
  const handle = new Handle(node, clientUrl(paths), () => member);
  node.metrics.passThrough(scope, "etcd", () => ({ socketPath: paths.httpSocket }));
  const children: Child[] = [];

  const start = async (): Promise<void> => {
    const role = member.role ?? ConsensusRole.create();
    const founding = (): boolean => member.caKey.length > 0;
    const configuration = (): MemberConfiguration => ({
      nodeId: node.id,
      role,
      newCluster: founding() && member.epoch === 0,
      paths,
    });
    const faults = memberFaults(configuration());
    if (faults.length > 0) throw new Error(`etcd's member configuration is not valid: ${faults.join("; ")}`);
    const accepted = new Value<string | undefined>(undefined);
    const runEtcd = async (etcd: Scope): Promise<void> => {
      // A member that has not joined yet must name exactly the members of this moment.
      if (member.epoch === 0) role.peers = givenRole(node)?.peers ?? role.peers;
      await state.settle();
      const rendered = acceptedBy(role);
      await state.render(role, node.keys);
      accepted.set(rendered);
      const renewal = new PeerRenewal(node, state, member);
      // A full disk must not stop etcd.
      await renewal.renewIfDue(etcd).catch((error) => etcd.log.warn("%s", messageOf(error)));
      etcd.run("certificate", (own) => renewal.run(own));
      const hintedAt = new Value(performance.now() - LOOK_AGAIN_MS);
      const exited = runProcess(etcd, {
        command: "etcd",
        args: etcdFlags(configuration()),
        oomScore: -1000,
        // etcd gets priority, because a member that cannot run for a second sets off an election.
        nice: -10,
        parse(text) {
          const line = parseEtcdLine(text);
          if (hintsAtChange(line)) hintedAt.set(performance.now());
          return line;
        },
      });
      etcd.defer(() => handle.stopped());
      await Promise.all([exited, watchEtcd(etcd, handle, hintedAt)]);
    };
    const follow = (): void =>
      void children.push(scope.run("revocations", (own) => followRevocations(own, handle, state, member)));
    children.push(scope.run("etcd", runEtcd));
    const restartEtcd = async (): Promise<void> => {
      const [running] = children;
      await running?.stop().then(() => running.gone);
      children[0] = scope.run("etcd", runEtcd);
    };
    children.push(
      scope.run("trust", (own) => followTrust(own, { node, handle, state, member, accepted, restartEtcd })),
    );
    if (founding()) {
      await handle.running(scope.signal);
      await storeAuthority(handle.store("pki"), node.id, role, member.caKey);
      member.caKey = new Uint8Array();
      // The revocations runnable starts even if the save fails, because it repeats the save. After a rebuild, nothing
      // would call this function again.
      await state.save(member).finally(follow);
    } else follow();
  };

  await start();
  serveRebuild(scope, node, handle, async (nowMs) => {
    for (let child = children.pop(); child; child = children.pop()) {
      await child.stop();
      await child.gone;
    }
    try {
      member = await rebuild(scope, node, state, member, nowMs);
    } finally {
      await start();
    }
  });
  node.serveByTarget(scope, DatabaseRpc, databaseHandlers(scope, { handle, node, paths }));
  node.guardNetwork(scope, memberGuard(scope, handle, node));
  scope.run("turn", (own) => handle.turn.run(own));
  scope.run("moved-peers", (own) => followMovedPeers(own, node));
  scope.run("quota", (own) => keepQuota(own, handle, node));
  scope.run("defragmentation", (own) => defragmentWhenItPays(own, { handle, node, paths }));
  return handle;
}
