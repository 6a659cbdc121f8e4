// nfs-ganesha and tgt on a cluster's fabric.
import { mkdir, truncate, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { run } from "../../image/programs.ts";
import type { LocalCluster } from "../../local/cluster.ts";
import { GATEWAY } from "../../local/record/address-plan.ts";
import { rootWith, serve } from "./fabric-servers.ts";
import type { Owner } from "./machines.ts";

const TARGET = "iqn.2026-01.invalid.test:disk";

/** Gives the source of a PersistentVolume, and the directory that is exported. */
export async function startNfs(t: Owner, local: LocalCluster) {
  const root = await rootWith("nfs-ganesha-vfs", "netbase");
  for (const path of ["var/run/ganesha", "var/lib/nfs/ganesha", "export"])
    await mkdir(join(root, path), { recursive: true });
  const configuration = `
    NFS_CORE_PARAM { Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false; Enable_UDP = false; Bind_addr = ${GATEWAY}; allow_set_io_flusher_fail = true; }
    NFSV4 { Graceless = true; Only_Numeric_Owners = true; }
    EXPORT { Export_Id = 1; Path = /export; Pseudo = /export; Access_Type = RW; Squash = None; SecType = sys; FSAL { Name = VFS; } }`;
  await writeFile(join(root, "ganesha.conf"), configuration);
  await run("ln", ["-sf", "/proc/mounts", join(root, "etc/mtab")]);
  await serve(t, local, root, "exec ganesha.nfsd -F -f /ganesha.conf -L STDERR", 2049);
  return { source: { nfs: { server: GATEWAY, path: "/export" } }, directory: join(root, "export") };
}

/** Gives the source of a PersistentVolume, and the file behind its blank disk. Only `initiator` may log in. */
export async function startIscsi(t: Owner, local: LocalCluster, initiator: string) {
  const root = await rootWith("tgt");
  const file = join(root, "disk");
  await writeFile(file, "");
  await truncate(file, 64 * 1024 * 1024);
  const admin = "tgtadm --lld iscsi --tid 1";
  const script = `tgtd --foreground --iscsi portal=127.0.0.1:3261 &
    for attempt in $(seq 100); do ${admin} --mode target --op new --targetname ${TARGET} && break; sleep 0.2; done
    ${admin} --mode logicalunit --op new --lun 1 --backing-store /disk
    ${admin} --mode target --op bind --initiator-name ${initiator}
    tgtadm --lld iscsi --mode portal --op new --param portal=${GATEWAY}:3260
    wait`;
  await serve(t, local, root, script, 3260);
  return { source: { iscsi: { targetPortal: GATEWAY, iqn: TARGET, lun: 1, fsType: "ext4" } }, file };
}
