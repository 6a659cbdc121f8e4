// Debian's servers on a cluster's fabric. Each runs in a copy of its Debian tree, in namespaces of its own.
import { mkdir, mkdtemp } from "node:fs/promises";
import { join } from "node:path";
import { run } from "../../image/programs.ts";
import type { LocalCluster } from "../../local/cluster.ts";
import { GATEWAY } from "../../local/record/address-plan.ts";
import { startProgram } from "./cairnctl.ts";
import { debianTree } from "./debian-programs.ts";
import { type Owner, scratch, waitFor } from "./machines.ts";

const MOUNTS =
  'mount --bind "$0" "$0"; mount --rbind /dev "$0/dev"; mount -t proc proc "$0/proc"; exec chroot "$0" sh -ec "$1"';

export function untilListening(local: LocalCluster, port: number): Promise<boolean> {
  const dial = `net.connect(${port}, "${GATEWAY}", () => process.exit())`;
  return waitFor(`port ${port} of the fabric`, () =>
    local.runInFabric([process.execPath, "-e", dial]).then(() => true),
  );
}

export async function serve(t: Owner, local: LocalCluster, root: string, script: string, port: number): Promise<void> {
  const own = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--fork", "--kill-child"];
  const [program, ...args] = await local.fabricCommand([...own, "sh", "-ec", MOUNTS, root, script]);
  const server = startProgram(program, args);
  t.teardown(() => void server.child.kill("SIGKILL"));
  await Promise.race([
    untilListening(local, port),
    server.ended.then(({ stdout, stderr }) => Promise.reject(new Error(`the server has ended: ${stdout}${stderr}`))),
  ]);
}

export async function rootWith(...packages: string[]): Promise<string> {
  const root = join(await mkdtemp(join(scratch, "server-")), "root");
  await run("cp", ["--archive", await debianTree(...packages, "dash", "coreutils"), root]);
  for (const path of ["dev", "proc"]) await mkdir(join(root, path), { recursive: true });
  return root;
}
