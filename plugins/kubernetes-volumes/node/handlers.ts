import { sleep } from "cairn-os/plugin";
import { channelTo, type PrivilegedNode, requireControlPlane } from "cairn-os/plugin/control-plane";
import { type Bytes, filter } from "cairn-os/plugin/files";
import { type ImportVolumeRequest, NodeVolumesRpc, type VolumeDataRpc } from "cairn-os/plugin/messages";
import { type Call, Code, type Handlers, RpcError, refuseFaults } from "cairn-os/plugin/rpc";
import type { Copies } from "./copies.ts";
import type { Transfers } from "./transfers.ts";

const PROGRESS_MS = 500;

export function leaderCallHandlers(
  node: PrivilegedNode,
  copies: Copies,
  transfers: Transfers,
): Handlers<typeof NodeVolumesRpc> {
  const check = (call: Call): void => requireControlPlane(call, node.view.get()?.directory);
  const command =
    <Request>(work: (request: Request) => Promise<unknown>) =>
    async (request: Request, call: Call): Promise<object> => {
      check(call);
      await work(request);
      return {};
    };
  return {
    async listCopies({ only }, call) {
      check(call);
      const wanted = copies.all().filter(({ id, record }) => !record.deleted && ["", id, record.claim].includes(only));
      const described = [];
      for (const copy of wanted) described.push(await copies.describe(copy));
      return { copies: described };
    },
    createCopy: command(async (request) => {
      if (request.block && node.sandbox) refuseFaults(["a sandbox has no block volumes; use the qemu driver"]);
      await copies.create(request);
    }),
    growCopy: command(({ id, sizeBytes }) => copies.grow(copies.get(id), sizeBytes)),
    deleteCopy: command(async ({ id, onlyIfIncoming }) => {
      const copy = copies.find(id);
      if (copy && (copy.record.incoming || !onlyIfIncoming)) await copies.delete(copy);
    }),
    async holdCopy({ id, readerNodeId }, call) {
      check(call);
      const copy = copies.get(id);
      await copy.mutex.run(async () => {
        copies.areaOf(copy);
        if (copy.record.heldFor !== readerNodeId) await copies.update(copy, { heldFor: readerNodeId });
        await copies.settle(copy);
      });
      return copies.describe(copy);
    },
    releaseCopy: command(async ({ id }) => {
      const copy = copies.get(id);
      if (!copy.record.whole) throw new RpcError(Code.FAILED_PRECONDITION, "the volume has not been filled");
      await copy.mutex.run(() => copies.update(copy, { heldFor: "", incoming: false }));
    }),
    async *fetchCopy({ id, sourceId, sourceNodeId, sourceAddress }, call) {
      check(call);
      const channel = channelTo(node, { id: sourceNodeId, address: sourceAddress });
      try {
        const pieces = channel.stream(NodeVolumesRpc.readCopy, { id: sourceId }, { signal: call.signal });
        let [copiedBytes, told] = [0, 0];
        async function* counted(): typeof pieces {
          for await (const piece of pieces) {
            copiedBytes = piece.offset + piece.data.length;
            yield piece;
          }
        }
        const received = transfers.receive(copies.get(id), counted()).then(() => true);
        while (!(await Promise.race([received, sleep(call.signal, PROGRESS_MS)]))) {
          if (copiedBytes > told) yield { copiedBytes };
          told = copiedBytes;
        }
      } finally {
        channel.close();
      }
    },
    async *readCopy({ id }, { caller, forwardedBy }) {
      const copy = copies.find(id);
      if (caller.kind !== "node" || forwardedBy || !copy || copy.record.heldFor !== caller.name) {
        throw new RpcError(Code.PERMISSION_DENIED, "only the node that a volume is moving to may read it");
      }
      yield* transfers.send(copy);
    },
    async *backUpCopy({ id, recipient }, call) {
      check(call);
      if (!/^age1[a-z0-9]{58}$/.test(recipient)) refuseFaults(["the recipient is not an X25519 key of age"]);
      const compressed = filter(copies.scope, "gzip", ["--fast"], transfers.read(copies.get(id)));
      for await (const data of filter(copies.scope, "age", [`--recipient=${recipient}`], compressed)) yield { data };
    },
  };
}

export function dataHandlers(copies: Copies, transfers: Transfers): Handlers<typeof VolumeDataRpc> {
  return {
    async *exportVolume({ id }) {
      for await (const data of transfers.read(copies.get(id))) yield { data };
    },
    async importVolume(requests) {
      const messages = requests[Symbol.asyncIterator]();
      const first: ImportVolumeRequest = (await messages.next()).value;
      async function* content(): Bytes {
        for (let message: ImportVolumeRequest | undefined = first; message; message = (await messages.next()).value) {
          yield message.data;
          if (message.end) return;
        }
        throw new RpcError(Code.ABORTED, "the upload ended early");
      }
      await transfers.write(copies.get(first.id), content());
      return {};
    },
  };
}
