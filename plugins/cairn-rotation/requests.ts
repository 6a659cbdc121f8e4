import { Health, type Node, NodeState, StartRotationRequest } from "cairn-os/plugin/messages";
import { CA_KEY, isSoundPublicKey, OWNER_KEY } from "cairn-os/plugin/pki";
import { Code, RpcError, refuseFaults, sameBytes, toMillis } from "cairn-os/plugin/rpc";
import { excerpt } from "cairn-os/plugin/text";

const DAY_MS = 86_400_000;
const LIFETIME_DAYS = { least: 30, most: 36_500 };
export const MAX_NAMED_NODES = 32;

/** Hostnames for a message. */
export function named(nodes: readonly Pick<Node, "hostname">[], most = 5): string {
  const names = nodes.map(({ hostname }) => hostname).sort();
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
}

export interface Known {
  /** In the order of "all". */
  readonly keys: readonly string[];
  /** The keys of the owner and the users. */
  readonly publicKeys: readonly Uint8Array[];
  readonly nodes: readonly Node[];
}

function ownerFaults({ ownerPublicKey, claimSecret }: StartRotationRequest, known: Known): (string | false)[] {
  return [
    !isSoundPublicKey(ownerPublicKey) && "owner_public_key is not a sound Ed25519 key",
    known.publicKeys.some((key) => sameBytes(key, ownerPublicKey)) && "owner_public_key is already in use",
    (claimSecret.length < 16 || claimSecret.length > 64) && "claim_secret must have 16 to 64 bytes",
  ];
}

/** The request with each key by its name, in their order. Throws if it cannot be carried out. */
export function checkedRequest(request: StartRotationRequest, known: Known): StartRotationRequest {
  const asked = request.keys.join() === "all" ? known.keys : request.keys;
  const days = request.caLifetime && toMillis(request.caLifetime) / DAY_MS;
  const { least, most } = LIFETIME_DAYS;
  const faults = [
    !/^[!-~]{1,64}$/.test(request.id) && "id must be 1 to 64 printable characters",
    asked.length === 0 && "name a key",
    ...asked.map(
      (key) => !known.keys.includes(key) && `there is no key "${excerpt(key)}"; give ${known.keys.join(", ")} or all`,
    ),
    days !== null && (days < least || days > most) && `a CA's lifetime must be from ${least} to ${most} days`,
    ...(asked.includes(OWNER_KEY)
      ? ownerFaults(request, known)
      : [request.ownerPublicKey.length > 0 && `owner_public_key is only for the key "${OWNER_KEY}"`]),
  ];
  refuseFaults(faults.filter((fault) => fault !== false));
  const outdated = known.nodes.filter(
    ({ state, health, report }) =>
      state === NodeState.NODE_STATE_UP && health === Health.HEALTHY && !Object.hasOwn(report?.keys ?? {}, CA_KEY),
  );
  if (outdated.length > 0) {
    const cause = `the version of Cairn on ${named(outdated)} cannot follow a rotation; update it first`;
    throw new RpcError(Code.FAILED_PRECONDITION, cause);
  }
  return StartRotationRequest.create({ ...request, keys: known.keys.filter((key) => asked.includes(key)) });
}
