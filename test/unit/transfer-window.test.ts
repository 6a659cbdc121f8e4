// How far ahead an upload may be sent, and that a transfer survives what that costs its pings.
import { once } from "node:events";
import { Readable } from "node:stream";
import t from "tap";
import { Channel, upload } from "../../lib/rpc/channel.ts";
import { BULK_WINDOW_BYTES } from "../../lib/rpc/method.ts";
import { BackupsRpc, NodeUpdateRpc } from "../../proto/generated/index.ts";
import { overLink } from "../harness/long-link.ts";
import { loopbackApi } from "../harness/loopback-api.ts";
import { waitFor } from "../harness/machines.ts";

const PIECE = Buffer.alloc(64 * 1024);

/** Begins an endless upload to a handler that stops after so many messages. */
async function stalledAfter(t, messages) {
  let sent = 0;
  const { port, admin } = await loopbackApi(t, NodeUpdateRpc, {
    async installUpdate(requests, { signal }) {
      for (let count = 0; count < messages; count++) await requests.next();
      await once(signal, "abort");
    },
    rollback: () => ({}),
  });
  const channel = new Channel({ host: "127.0.0.1", port }, admin);
  t.teardown(() => channel.close());
  async function* pieces() {
    for (; ; sent += PIECE.length) yield { data: PIECE };
  }
  upload(channel, NodeUpdateRpc.installUpdate, pieces()).catch(() => {});
  /** Each call is a round trip, in which a window's worth could be sent. */
  const sentAfterRoundTrips = async () => {
    for (let count = 0; count < 300; count++) await channel.unary(NodeUpdateRpc.rollback, {});
    return sent;
  };
  return { sent: () => sent, sentAfterRoundTrips };
}

t.test("an upload that its handler has accepted is sent a wide window ahead, and no further", async (t) => {
  const stalled = await stalledAfter(t, 3);
  await waitFor("the window to fill", () => stalled.sent() >= BULK_WINDOW_BYTES);
  t.ok((await stalled.sentAfterRoundTrips()) < 2.5 * BULK_WINDOW_BYTES);
});

t.test("one whose handler has only looked at its first message is given no room", async (t) => {
  const sent = await (await stalledAfter(t, 1)).sentAfterRoundTrips();
  t.ok(sent > 0 && sent < BULK_WINDOW_BYTES / 8, `${sent} bytes`);
});

t.test("an upload outlasts a slow tunnel that buffers its whole window, and so delays each ping", async (t) => {
  let received = 0;
  const { port, admin } = await loopbackApi(t, NodeUpdateRpc, {
    async installUpdate(requests) {
      for await (const { data } of requests) received += data.length;
      return {};
    },
    rollback: () => ({}),
  });
  const slowPort = await overLink(t, port, { roundTripMs: 10, bytesPerSecond: BULK_WINDOW_BYTES / 17 });
  const channel = new Channel({ host: "127.0.0.1", port: slowPort }, admin);
  t.teardown(() => channel.close());
  const count = (1.25 * BULK_WINDOW_BYTES) / PIECE.length;
  await upload(channel, NodeUpdateRpc.installUpdate, Readable.from(Array(count).fill({ data: PIECE })));
  t.equal(received, count * PIECE.length);
});

t.test("a download outlasts such a tunnel too", async (t) => {
  const count = (1.25 * BULK_WINDOW_BYTES) / PIECE.length;
  const { createBackup } = BackupsRpc;
  const handlers = { createBackup: () => Readable.from(Array(count).fill({ data: PIECE })) };
  const { port, admin } = await loopbackApi(t, { createBackup }, handlers);
  const slowPort = await overLink(t, port, { roundTripMs: 10, bytesPerSecond: BULK_WINDOW_BYTES / 17 });
  const channel = new Channel({ host: "127.0.0.1", port: slowPort }, admin, undefined, { bulk: true });
  t.teardown(() => channel.close());
  let received = 0;
  for await (const { data } of channel.stream(createBackup, {}, { isDownload: true })) received += data.length;
  t.equal(received, count * PIECE.length);
});
