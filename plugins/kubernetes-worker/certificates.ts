import { X509Certificate } from "node:crypto";
import { nextChange, type Scope, StateFile, type Value } from "cairn-os/plugin";
import type { PrivilegedNode } from "cairn-os/plugin/control-plane";
import { writeAtomically } from "cairn-os/plugin/files";
import { KubernetesRpc, StoredWorker, type WorkerCertificates } from "cairn-os/plugin/messages";
import { expiryMs, toPem } from "cairn-os/plugin/pki";
import { messageOf } from "cairn-os/plugin/text";
import {
  caBundle,
  generateKey,
  type Identity,
  identityFile,
  isRenewalDue,
  publicInfo,
  RENEWAL_CHECK_MS,
} from "../kubernetes-client/api.ts";
import { type KubernetesNode, kubernetesLifetimeMs } from "../kubernetes-node/api.ts";
import type { WorkerPaths } from "./paths.ts";

const FORMAT_VERSION = 1;
const CALL_MS = 30_000;
const RETRY_MS = 1000;

/** What the worker's files hold at present, in PEM. */
export interface Certified {
  readonly ca: string;
  readonly kubelet: Identity;
  readonly network: Identity;
  /** See StoredWorker and WorkerCertificates. */
  readonly renewal: string;
  readonly tokenKeyId: string;
}

export const workerFile = ({ stored }: WorkerPaths): StateFile<StoredWorker> =>
  new StateFile(stored, StoredWorker, FORMAT_VERSION);

export const newWorker = (incarnation: string): StoredWorker =>
  StoredWorker.create({ incarnation, kubeletKey: generateKey(), networkKey: generateKey() });

/** `address` is the one that the cluster has for the node, and so the one that it would certify. */
export function needsCertificates(
  held: WorkerCertificates | null,
  address: string,
  nowMs: number,
  lifetimeMs: number,
): boolean {
  if (!held || isRenewalDue(held.kubeletCertificate, nowMs, lifetimeMs)) return true;
  return address !== "" && !new X509Certificate(held.kubeletCertificate).checkIP(address);
}

async function render(paths: WorkerPaths, stored: StoredWorker, certificates: WorkerCertificates): Promise<Certified> {
  const ca = caBundle(certificates.caCertificate, certificates.otherCaCertificates);
  const kubelet = { certificate: toPem(certificates.kubeletCertificate), key: stored.kubeletKey };
  const network = { certificate: toPem(certificates.networkCertificate), key: stored.networkKey };
  await writeAtomically(paths.ca, ca);
  await writeAtomically(paths.kubeletIdentity, identityFile(kubelet));
  await writeAtomically(paths.networkIdentity, identityFile(network));
  return { ca, kubelet, network, renewal: stored.renewal, tokenKeyId: certificates.tokenKeyId };
}

/** Starts from the stored certificates, and renews them before they expire and when a rotation asks for it. */
export async function keepCertified(
  scope: Scope,
  { node, place }: { readonly node: PrivilegedNode; readonly place: Pick<KubernetesNode, "briefing"> },
  paths: WorkerPaths,
  stored: StoredWorker,
  certified: Value<Certified | undefined>,
): Promise<never> {
  const { signal } = scope;
  const request = { kubeletPublicKey: publicInfo(stored.kubeletKey), networkPublicKey: publicInfo(stored.networkKey) };
  const isUsable = (): boolean =>
    stored.certificates !== null && expiryMs(stored.certificates.kubeletCertificate) > Date.now();
  const isNeeded = (): boolean => {
    const view = node.view.get();
    const address = view?.node?.status?.externalAddress ?? "";
    return needsCertificates(stored.certificates, address, Date.now(), kubernetesLifetimeMs(view?.configuration));
  };
  if (stored.certificates) certified.set(await render(paths, stored, stored.certificates));
  for (let told = ""; ; ) {
    let fault = "they have expired already; check the clocks of this node and of the leader";
    try {
      const { renewal } = place.briefing.get();
      if (isNeeded() || renewal !== stored.renewal) {
        const certificates = await node.curator.unary(KubernetesRpc.issueWorkerCertificates, request, {
          signal,
          timeoutMs: CALL_MS,
        });
        const renewed = Object.assign(StoredWorker.create(stored), { certificates, renewal });
        await workerFile(paths).write(renewed);
        certified.set(await render(paths, renewed, certificates));
        // This comes last, so that a failure above leaves the renewal due.
        Object.assign(stored, { certificates, renewal });
        told = "";
      }
    } catch (error) {
      signal.throwIfAborted();
      fault = messageOf(error);
      if (isUsable() && fault !== told) scope.log.warn("cannot renew the certificates yet: %s", fault);
      told = fault;
    }
    if (isUsable()) scope.healthy();
    else scope.problem(`the worker has no valid certificates: ${fault}`);
    const isSettled = isUsable() && place.briefing.get().renewal === stored.renewal;
    await nextChange(signal, [node.view, node.curator.leader, place.briefing], isSettled ? RENEWAL_CHECK_MS : RETRY_MS);
  }
}
