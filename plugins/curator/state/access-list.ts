// Changes to the access list. Each returns a new cluster record and leaves the old one as it was.

import type { ClusterRecord, DepartedNode, Timestamp } from "cairn-os/plugin/messages";
import { toMillis } from "cairn-os/plugin/rpc";
import { withAccess } from "../api.ts";

export const MAX_USERS = 500;
export const MAX_DEPARTED_NODES = 500;

const millisOf = (time: Timestamp | null | undefined): number => (time ? toMillis(time) : 0);

/**
 * Adds a node to the departed ones. A full list drops the node whose certificates expire first, and the cutoff then
 * refuses every certificate that expires as early. Most of those have long expired, and a current node that still has
 * one renews it. No clock is read, so a wrong clock lets nobody back in.
 */
export function withDeparture(cluster: ClusterRecord, departed: DepartedNode): ClusterRecord {
  return withAccess(cluster, (access) => {
    const all = [...access.departedNodes, departed];
    all.sort((a, b) => millisOf(b.certifiedUntil) - millisOf(a.certifiedUntil));
    access.departedNodes = all.slice(0, MAX_DEPARTED_NODES);
    const dropped = all[MAX_DEPARTED_NODES]?.certifiedUntil;
    if (dropped && millisOf(dropped) > millisOf(access.nodeCutoff)) access.nodeCutoff = dropped;
  });
}

/** When a node's certificate that is issued now expires. Certificates count whole seconds. */
export function nodeExpiryMs({ access }: ClusterRecord, nowMs: number, lifetimeMs: number): number {
  return Math.ceil(Math.max(nowMs + lifetimeMs, millisOf(access?.nodeCutoff) + 1) / 1000) * 1000;
}
