import type { KeyObject } from "node:crypto";
import type { Watchable } from "cairn-os/plugin";
import { accessEndMs } from "cairn-os/plugin/control-plane";
import type {
  IssueUserCertificateRequest,
  IssueUserCertificateResponse,
  IssueWorkerCertificatesRequest,
  Node,
  WorkerCertificates,
} from "cairn-os/plugin/messages";
import { issue, type Principal } from "cairn-os/plugin/pki";
import { Code, RpcError } from "cairn-os/plugin/rpc";
import type { ClusterState } from "../curator/api.ts";
import { parsePublicInfo, USER_LIFETIME_MS } from "../kubernetes-client/api.ts";
import {
  CONTROLLER_ROLE,
  kubeletGroup,
  kubeletUser,
  NETWORK_GROUP,
  networkUser,
  personGroup,
  personUser,
  WORKER_ROLE,
} from "../kubernetes-names/api.ts";
import { addressClash, apiAddressOf, clusterNetworkOf, kubernetesLifetimeMs } from "../kubernetes-node/api.ts";
import type { Pki } from "./api.ts";
import { holds, runs } from "./holders.ts";
import type { PodNetworkMembers } from "./members.ts";
import type { NodeNames } from "./node-names.ts";
import { tokenKeyId } from "./pki.ts";

function keyIn(field: string, info: Uint8Array): KeyObject {
  const key = parsePublicInfo(info);
  if (!key) throw new RpcError(Code.INVALID_ARGUMENT, `${field} is not an ECDSA P-256 key as DER SubjectPublicKeyInfo`);
  return key;
}

/** Signs others' keys. Every name in a certificate comes from who is calling, and none from the request. */
export class Certifier {
  readonly #state: ClusterState;
  readonly #pki: Watchable<Pki>;
  readonly #members: PodNetworkMembers;
  readonly #names: NodeNames;

  constructor(state: ClusterState, pki: Watchable<Pki>, members: PodNetworkMembers, names: NodeNames) {
    this.#names = names;
    this.#state = state;
    this.#pki = pki;
    this.#members = members;
  }

  async forUser({ publicKey }: IssueUserCertificateRequest, caller: Principal): Promise<IssueUserCertificateResponse> {
    if (caller.kind !== "user") throw new RpcError(Code.PERMISSION_DENIED, "only users are given this certificate");
    const key = keyIn("public_key", publicKey);
    if (![...this.#state.records.values()].some(({ node }) => holds(node, CONTROLLER_ROLE))) {
      throw new RpcError(Code.FAILED_PRECONDITION, `no node has the role ${CONTROLLER_ROLE}`);
    }
    await this.#state.confirm();
    const user = this.#state.access.get().users.find(({ name }) => name === caller.name);
    const expires = new Date(Math.min(Date.now() + USER_LIFETIME_MS, accessEndMs(user)));
    const profile = { commonName: personUser(caller.name), organization: personGroup(caller.role), expires };
    const { cluster, otherClusterCas } = this.#pki.get();
    const certificate = await issue(cluster, key, profile);
    return { certificate, caCertificate: cluster.certificate, otherCaCertificates: [...otherClusterCas] };
  }

  async forWorker(request: IssueWorkerCertificatesRequest, caller: Principal): Promise<WorkerCertificates> {
    const node = caller.kind === "node" ? this.#state.node(caller.name) : undefined;
    if (!node || !runs(node, WORKER_ROLE)) {
      throw new RpcError(Code.PERMISSION_DENIED, `the caller does not run the role ${WORKER_ROLE}`);
    }
    const kubeletKey = keyIn("kubelet_public_key", request.kubeletPublicKey);
    const networkKey = keyIn("network_public_key", request.networkPublicKey);
    const names = { dnsNames: [node.id], addresses: [this.#servingAddress(node)] };
    const expires = new Date(Date.now() + kubernetesLifetimeMs(this.#state.configuration.get()));
    await this.#members.certify(node.id, expires.getTime());
    const name = this.#names.nameOf(node.id);
    const organization = name === node.id ? "system:nodes" : ["system:nodes", kubeletGroup(node.id)];
    const kubelet = { commonName: kubeletUser(name), organization, ...names, expires };
    const network = { commonName: networkUser(node.id), organization: NETWORK_GROUP, expires };
    const { cluster, otherClusterCas, serviceAccountKey } = this.#pki.get();
    return {
      caCertificate: cluster.certificate,
      otherCaCertificates: [...otherClusterCas],
      tokenKeyId: tokenKeyId(serviceAccountKey),
      kubeletCertificate: await issue(cluster, kubeletKey, kubelet),
      networkCertificate: await issue(cluster, networkKey, network),
    };
  }

  /**
   * The address for a kubelet's certificate. A node reports its own address, so it must not be certified for one by
   * which clients know an API server.
   */
  #servingAddress({ id, status }: Node): string {
    const address = status?.externalAddress ?? "";
    const owner = this.#members.controllers().find((other) => other.nodeId !== id && other.address === address);
    const fault =
      (!address && "it has reported no address") ||
      (owner && `its address ${address} is also that of ${owner.nodeId}`) ||
      (address === apiAddressOf(this.#state.configuration.get()) && `its address is kubernetes.api_address`) ||
      this.#names.clashOf({ id }) ||
      addressClash(clusterNetworkOf(this.#state.configuration.get()), address);
    if (fault) throw new RpcError(Code.FAILED_PRECONDITION, `${id} cannot be certified: ${fault}`);
    return address;
  }
}
