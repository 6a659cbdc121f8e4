import { readdir, rename, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { StateFile } from "cairn-os/plugin";
import { syncDirectory, writeAtomically } from "cairn-os/plugin/files";
import { type ConsensusRole, StoredMember } from "cairn-os/plugin/messages";
import { generateKeyPair, type KeyPair, nodeIdFor, privateKeyPem, toPem } from "cairn-os/plugin/pki";
import type { MemberPaths } from "./member-configuration.ts";
import { FOUNDER, foundingRole, peerCas } from "./peer-authority.ts";

const FORMAT_VERSION = 1;

/** This node's member on disk: etcd's data, and the file that says which membership that data belongs to. */
export class MemberState {
  readonly #paths: MemberPaths;
  readonly #file: StateFile<StoredMember>;
  #lastSaveFailed = false;

  constructor(paths: MemberPaths) {
    this.#paths = paths;
    this.#file = new StateFile(paths.member, StoredMember, FORMAT_VERSION);
  }

  /** etcd's database file. */
  get database(): string {
    return join(this.#paths.data, "member/snap/db");
  }

  /** Where a snapshot is received. */
  get incoming(): string {
    return `${this.#paths.data}.incoming`;
  }

  /** Where the data of a new epoch is prepared. The data is committed when a member with that epoch is saved. */
  stagedData(epoch: number): string {
    return `${this.#paths.data}.epoch-${epoch}`;
  }

  async isStored(): Promise<boolean> {
    return (await this.#file.read()) !== undefined;
  }

  /** Moves committed staged data into place, and removes any other staged data. etcd must be stopped. */
  async settle(): Promise<void> {
    const { data } = this.#paths;
    const paths = (await readdir(dirname(data))).map((name) => join(dirname(data), name));
    for (const path of paths.filter((each) => each.startsWith(`${data}.`))) {
      if (path === this.stagedData((await this.#file.read())?.epoch ?? 0)) {
        await this.#wipeData();
        await rename(path, data);
      } else await rm(path, { recursive: true, force: true });
      await syncDirectory(dirname(data));
    }
  }

  /** Opens the state of a member that the cluster has given `role`. Data from an earlier membership is removed. */
  async adopt(role: ConsensusRole): Promise<StoredMember> {
    const stored = await this.#file.read();
    if (stored?.role && stored.role.incarnation !== role.incarnation) await this.wipe();
    else if (stored?.role) {
      stored.role.peers = role.peers;
      return stored;
    }
    const member = StoredMember.create({ role });
    await this.#file.write(member);
    return member;
  }

  /**
   * Opens the state of a cluster's first member. While the result has a CA key and no epoch, etcd holds no state of the
   * cluster yet, and is started without data.
   */
  async found(keys: KeyPair): Promise<StoredMember> {
    const stored = await this.#file.read();
    if (stored) {
      if (stored.role?.incarnation !== FOUNDER) throw new Error("this node has been a member of another cluster");
      // etcd does not recover from a first start that was cut off.
      if (stored.caKey.length > 0 && stored.epoch === 0) await this.#wipeData();
      return stored;
    }
    if ((await readdir(this.#paths.data).catch(() => [])).length > 0) {
      throw new Error(`${this.#paths.member} is missing, yet etcd has data; no new cluster is made over it`);
    }
    const caKeys = generateKeyPair();
    const role = await foundingRole(caKeys, nodeIdFor(keys.publicKey), keys.publicKey);
    const member = StoredMember.create({ role, caKey: caKeys.seed, renewalKey: caKeys.seed });
    await this.#file.write(member);
    return member;
  }

  async save(member: StoredMember): Promise<void> {
    try {
      await this.#file.write(member);
      this.#lastSaveFailed = false;
    } catch (error) {
      this.#lastSaveFailed = true;
      throw error;
    }
  }

  /**
   * Saves the member if the last save failed. A new certificate or CRL is used even while the disk is full, so the
   * member in memory can be ahead of its file. Callers that find nothing to change in the member call this.
   */
  async repeatFailedSave(member: StoredMember): Promise<void> {
    if (this.#lastSaveFailed) await this.save(member);
  }

  /** Writes the files that etcd's flags name. */
  async render(role: ConsensusRole, keys: KeyPair): Promise<void> {
    const { ca, key } = this.#paths;
    await Promise.all([
      writeAtomically(ca, peerCas(role).map(toPem).join("")),
      this.renderCertificate(role.peerCertificate),
      writeAtomically(key, privateKeyPem(keys)),
      this.renderCrl(role.initialCrl),
    ]);
  }

  renderCertificate(certificate: Uint8Array): Promise<void> {
    return writeAtomically(this.#paths.certificate, toPem(certificate));
  }

  /** etcd reads the CRL anew for each connection. */
  renderCrl(crl: Uint8Array): Promise<void> {
    return writeAtomically(this.#paths.crl, crl);
  }

  /** Removes the data first, so that none is ever left without the file that marks it as stale. */
  async wipe(): Promise<void> {
    await this.settle();
    await this.#wipeData();
    await this.#file.remove();
  }

  async #wipeData(): Promise<void> {
    await rm(this.#paths.data, { recursive: true, force: true });
    await syncDirectory(dirname(this.#paths.data));
  }
}
