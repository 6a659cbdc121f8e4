import { derive, type LeaderContext, nextChange, type RotatableKey, type Scope } from "cairn-os/plugin";
import { ControlPlaneHost } from "cairn-os/plugin/control-plane";
import { RotationStatus, RotationsRpc, Timestamp } from "cairn-os/plugin/messages";
import { expiryMs, OWNER_KEY } from "cairn-os/plugin/pki";
import { Code, fromMillis, type Handlers, RpcError } from "cairn-os/plugin/rpc";
import { excerpt } from "cairn-os/plugin/text";
import { termOf } from "../curator/api.ts";
import { Driver } from "./driver.ts";
import { awaitWipes, followMembers, forget } from "./former-members.ts";
import { presentKey, RotationRecord } from "./record.ts";
import { checkedRequest } from "./requests.ts";
import { warningsOf } from "./warnings.ts";

const NEVER_MS = Date.UTC(9999, 0);

type Context = LeaderContext<unknown>;

/** Only a rotation makes a CA that expires, so the others' code is not loaded. */
async function expiriesOf(context: Context, record: RotationRecord, keys: readonly RotatableKey[]) {
  const expiries = new Map<string, Timestamp>();
  for (const key of keys.filter(({ name }) => Object.hasOwn(record.current.get().rotatedAt, name))) {
    const certificate = await (await key.load()).certificate?.(context);
    if (certificate && expiryMs(certificate) < NEVER_MS)
      expiries.set(key.name, Timestamp.create(fromMillis(expiryMs(certificate))));
  }
  return expiries;
}

function handlersOf(
  context: Context,
  record: RotationRecord,
  keys: string[],
  status: () => Promise<RotationStatus>,
): Handlers<typeof RotationsRpc> {
  return {
    async startRotation(request) {
      await record.change((stored) => {
        if (stored.request?.id === request.id) return;
        if (presentKey(stored)) {
          throw new RpcError(Code.ALREADY_EXISTS, `a rotation of ${stored.request?.keys.join(", ")} is under way`);
        }
        const { cluster, access } = termOf(context).state;
        const publicKeys = [cluster.ownerPublicKey, ...access.get().users.map(({ publicKey }) => publicKey)];
        const checked = checkedRequest(request, { keys, publicKeys, nodes: context.nodes() });
        Object.assign(stored, { request: checked, keysDone: 0, stepsDone: 0, skippedNodes: [] });
      });
      return status();
    },
    async getRotation() {
      await context.fence();
      return status();
    },
    async skipAwayNodes() {
      await record.change((stored) => {
        if (stored.request && presentKey(stored)) stored.request.skipAwayNodes = true;
      });
      return status();
    },
    async confirmWiped({ node }) {
      await record.change((stored) => {
        const meant = stored.formerMembers.filter(({ nodeId, hostname }) => [nodeId, hostname].includes(node));
        if (meant.length === 0) {
          throw new RpcError(Code.NOT_FOUND, `no former control-plane node is called "${excerpt(node)}"`);
        }
        if (meant.length > 1) {
          const ids = meant.map(({ nodeId }) => nodeId).join(", ");
          throw new RpcError(Code.INVALID_ARGUMENT, `several nodes had that hostname; give one of ${ids}`);
        }
        for (const { nodeId } of meant) forget(stored, nodeId);
      });
      return status();
    },
  };
}

export async function leadRotations(scope: Scope, context: Context): Promise<void> {
  const declared = context.use(ControlPlaneHost).keys;
  const keys = declared.toSorted((a, b) => Number(!a.comesFirst) - Number(!b.comesFirst));
  const names = keys.map(({ name }) => name);
  const record = await RotationRecord.load(context.store);
  const driver = new Driver(context, record, keys);
  let expiries = new Map<string, Timestamp>();

  const known = (): RotationStatus => {
    const stored = record.current.get();
    const { request, rotatedAt, skippedNodes, formerMembers } = stored;
    return RotationStatus.create({
      ...(presentKey(stored) && driver.progress),
      id: request?.id,
      running: presentKey(stored) !== undefined,
      rotating: request?.keys,
      key: presentKey(stored),
      skipsAwayNodes: request?.skipAwayNodes,
      skippedNodes,
      formerMembers,
      keys: keys.map(({ name, description }) => ({
        name,
        description,
        rotatedAt: rotatedAt[name],
        expires: expiries.get(name),
      })),
    });
  };
  const refreshed = async (): Promise<RotationStatus> => {
    const before = known();
    if (before.running) return before;
    expiries = await expiriesOf(context, record, keys);
    return known();
  };

  context.serve(scope, RotationsRpc, handlersOf(context, record, names, refreshed));
  context.addWarnings(scope, () => warningsOf(known(), Date.now()));
  scope.run("steps", (own) => driver.run(own));
  // A control-plane node has only the public half of the owner key.
  const onDisk = names.filter((name) => name !== OWNER_KEY);
  scope.run("members", (own) => followMembers(own, context, record, onDisk));
  scope.run("former-members", (own) => awaitWipes(own, context, record));
  scope.run("expiries", async (own) => {
    const key = derive(own.signal, [record.current], () => presentKey(record.current.get()));
    for (own.healthy(); ; ) {
      const seen = key.get();
      await refreshed();
      if (key.get() === seen) await nextChange(own.signal, [key]);
    }
  });
}
