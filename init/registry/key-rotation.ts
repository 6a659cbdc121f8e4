// The part of the plugin contract by which `cluster rotate` replaces a plugin's keys. All of it runs on the leader.
import type { Node } from "../../proto/generated/index.ts";
import type { ServiceRef } from "./service-ref.ts";

export interface RotationContext {
  readonly signal: AbortSignal;
  /** When a new CA is to expire, if ever. */
  readonly caExpires: Date | undefined;
  /** The owner's new keys, if the rotation has any. */
  readonly owner: { readonly publicKey: Uint8Array; readonly claimSecret: Uint8Array };
  /** A service on the leader. Throws if it is not there. */
  use<T>(service: ServiceRef<T>): T;
  /** Every node of the cluster, with its health. */
  nodes(): Node[];
  /** Replaces the data of a role that a node has. Anyone may read it. */
  publish(nodeId: string, role: string, data: Uint8Array): Promise<void>;
  /** Throws unless this node still leads. Call it between reading a record and replacing it. */
  fence(): Promise<void>;
  /** Tells operators what the step is waiting for. */
  waitFor(what: string): void;
}

/** Whether a node has followed a step. It is given the node with its latest report. */
export type StepProof = (node: Node) => boolean;

export interface RotationStep {
  /** A few words, such as "accepting the new CA". */
  readonly name: string;
  /** Whether the step needs this node. It does not begin while such a node is away. */
  involves(node: Node): boolean;
  /** Makes the step's change. It is repeated after a failure or a change of leader, and must then change nothing more. */
  apply(context: RotationContext): Promise<StepProof>;
  /** How long to wait after the last proof, for programs that give none. */
  readonly settleMs?: number;
}

export interface KeyRotation {
  readonly steps: readonly RotationStep[];
  /** The certificate in DER of the CA that issues, if the key is a CA's and exists. */
  certificate?(context: Pick<RotationContext, "use">): Promise<Uint8Array | undefined>;
}

export interface RotatableKey {
  /** The word after `cluster rotate`. */
  readonly name: string;
  readonly description: string;
  /** For a key that opens the way to the others: `cluster rotate all` replaces it before them. */
  readonly comesFirst?: boolean;
  load(): Promise<KeyRotation>;
}
