// Runs QEMU's guest agent where the hypervisor offers its channel. The agent may shut the node down, tell its addresses
// and freeze its file systems, and can neither run a program nor read a file.

import { readdir, readFile } from "node:fs/promises";
import { definePlugin, LocalNode, poll, runProcess } from "cairn-os/plugin";

const PORTS = "/sys/class/virtio-ports";
const CHANNEL = "org.qemu.guest_agent.0";
/** The hypervisor names a port a moment after it has appeared. */
const LOOK = { times: 5, everyMs: 2000 };
const ALLOWED = [
  ...["sync", "sync-delimited", "ping", "info", "shutdown", "network-get-interfaces"],
  ...["fsfreeze-status", "fsfreeze-freeze", "fsfreeze-freeze-list", "fsfreeze-thaw"],
].map((name) => `guest-${name}`);

async function findChannel(): Promise<string | undefined> {
  for (const port of await readdir(PORTS).catch(() => []))
    if ((await readFile(`${PORTS}/${port}/name`, "utf8").catch(() => "")).trim() === CHANNEL) return `/dev/${port}`;
  return undefined;
}

export default definePlugin({
  name: "cairn-guest-agent",
  needs: { node: LocalNode },
  select: () => true,
  async start(scope, { node, directories: { runtime } }) {
    scope.healthy();
    if (node.sandbox) return;
    let looks = 0;
    const device = await poll(
      scope.signal,
      LOOK.everyMs,
      async () => (await findChannel()) ?? (++looks === LOOK.times && "none"),
    );
    if (device === "none") return;
    const args = [`--path=${device}`, `--statedir=${runtime}`, `--allow-rpcs=${ALLOWED}`];
    await runProcess(scope, { command: "qemu-ga", args });
  },
});
