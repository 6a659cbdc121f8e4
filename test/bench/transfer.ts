import { hash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { connect, createServer } from "node:tls";
import { CHUNK_BYTES, signedHeader } from "../../lib/bundle/format.ts";
import { joinUpload, readPieces, splitUpload } from "../../lib/bundle/pieces.ts";
import { openBundle } from "../../lib/bundle/reader.ts";
import { toPem } from "../../lib/pki/certificates.ts";
import { generateKeyPair, privateKeyPem } from "../../lib/pki/identity.ts";
import { Channel, upload } from "../../lib/rpc/channel.ts";
import { NodeUpdateRpc } from "../../proto/generated/index.ts";
import { overLink } from "../harness/long-link.ts";
import { loopbackApi } from "../harness/loopback-api.ts";
import { scratch } from "../harness/machines.ts";
import { type Bench, type Row, timed } from "./figures.ts";

const LINK = { roundTripMs: 50, bytesPerSecond: 1e9 / 8 };
/** With the kernel's one, about the size of a real bundle. */
const SYSTEM_CHUNKS = 63;
const never = new AbortController().signal;

async function randomBundle(): Promise<string> {
  const bytes = randomBytes(CHUNK_BYTES);
  const chunk = { size: bytes.length, packedSize: bytes.length, sha256: hash("sha256", bytes, "buffer") };
  const manifest = { version: "2", system: Array(SYSTEM_CHUNKS).fill(chunk), kernel: [chunk] };
  const path = join(scratch, "random.bundle");
  await writeFile(path, [signedHeader(manifest, generateKeyPair()), ...Array(SYSTEM_CHUNKS + 1).fill(bytes)]);
  return path;
}

/** A bundle through the real API server and its checks, and the same file through bare TLS, over the same link. */
export async function transfer(bench: Bench): Promise<Row[]> {
  const path = await randomBundle();
  const { port, node, admin } = await loopbackApi(bench, NodeUpdateRpc, {
    async installUpdate(requests, { signal }) {
      const bundle = await openBundle((await splitUpload(requests, signal)).pieces);
      for await (const _ of bundle.chunks());
      return {};
    },
    rollback: () => ({}),
  });
  const sink = createServer({ key: privateKeyPem(node.keys), cert: toPem(node.certificate) }, (each) => each.resume());
  await once(sink.listen(0, "127.0.0.1"), "listening");
  bench.teardown(() => void sink.close());
  const [host, toApi, toSink] = [
    "127.0.0.1",
    await overLink(bench, port, LINK),
    await overLink(bench, sink.address().port, LINK),
  ];
  const send = async (): Promise<void> => {
    const channel = new Channel({ host, port: toApi }, admin);
    await upload(channel, NodeUpdateRpc.installUpdate, joinUpload({}, readPieces(path, never)));
    channel.close();
  };
  const copy = async (): Promise<void> => {
    const socket = connect({ host, port: toSink, rejectUnauthorized: false }).resume();
    await Promise.all([once(socket, "end"), pipeline(readPieces(path, never), socket)]);
  };
  const [samples, plain] = [[], []];
  while (samples.length < bench.runs) {
    samples.push((await timed(send)) / 1000);
    plain.push((await timed(copy)) / 1000);
  }
  const measure = "a bundle of 256 MiB at 1 Gbit/s and a round trip of 50 ms";
  return [{ measure, unit: "s", samples, baseline: { name: "a plain TLS copy", samples: plain }, target: 1.3 }];
}
