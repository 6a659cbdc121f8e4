import fc from "fast-check";
import t from "tap";
import { CHUNK_BYTES, encodeHeader, MAGIC } from "../../lib/bundle/format.ts";
import { checkFit, openBundle } from "../../lib/bundle/reader.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { Code } from "../../lib/rpc/status.ts";
import { BundleManifest, ClusterConfiguration } from "../../proto/generated/index.ts";
import { inPieces, KERNEL, SYSTEM, smallBundle, unpackWithProgram } from "../harness/bundles.ts";
import { configurationFaults } from "../harness/settings.ts";

const keys = generateKeyPair();
const sound = smallBundle(keys);
const changed = (fields) => smallBundle(keys, (manifest) => ({ ...manifest, ...fields }));
const withNumbers = (...numbers) => Buffer.concat([MAGIC, Buffer.from(Uint32Array.from(numbers).buffer).swap32()]);

async function read(bytes, pieceSize?) {
  const bundle = await openBundle(inPieces(bytes, pieceSize));
  checkFit(bundle, [generateKeyPair().publicKey, keys.publicKey]);
  const chunks = [];
  for await (const chunk of bundle.chunks()) chunks.push(chunk);
  return chunks;
}

t.test("a bundle reads the same however it is cut into pieces", async (t) => {
  const chunks = await read(sound, 1);
  const texts = await Promise.all(
    chunks.map(async ({ part, packed }) => [part, String(await unpackWithProgram(packed))]),
  );
  t.same(texts, [...SYSTEM.map((text) => ["system", text]), ["kernel", KERNEL]]);
  t.same(await read(sound, sound.length), chunks);
});

t.test("a bad bundle is refused with its cause", async (t) => {
  const full = { size: CHUNK_BYTES, packedSize: 1 };
  for (const [bytes, message] of [
    [Buffer.alloc(0), /empty/],
    [Buffer.from("QFI\xfb and the rest of a disk image"), /not a Cairn update bundle/],
    [withNumbers(3, 0), /has format 3/],
    [withNumbers(1, 2 ** 31), /too large: its header/],
    [encodeHeader({ manifest: BundleManifest.encode({ version: "2" }) }), /not signed/],
    [smallBundle(generateKeyPair()), /not among the cluster's update_config.trusted_keys/],
    [changed({ architecture: "riscv\x1b" }), /architecture riscv\\u001b, not/],
    [changed({ version: "../2" }), /"\.\.\/2" is not a version/],
    [changed({ kernel: [] }), /has no kernel/],
    [changed({ system: Array(257).fill(full) }), /too large: its system takes 1077936128 bytes/],
    [changed({ kernel: Array(25).fill(full) }), /too large: its kernel/],
    [changed({ system: [{ size: 1, packedSize: 2 ** 31 }] }), /too large: a chunk/],
    [Buffer.concat([sound, Buffer.of(0)]), /goes on past its signed/],
  ]) {
    await t.rejects(read(bytes), { code: Code.INVALID_ARGUMENT, message }, String(message));
  }
});

t.test("a bundle that is cut off anywhere is called truncated", async (t) => {
  const passed = [];
  for (let length = 1; length < sound.length; length++) {
    const cause = await read(sound.subarray(0, length)).then(String, ({ message }) => message);
    if (!cause.includes("truncated")) passed.push(length);
  }
  t.same(passed, []);
});

t.test("no changed bit gets through", async (t) => {
  const refused = fc.asyncProperty(fc.nat(sound.length - 1), fc.nat(7), (at, bit) => {
    const altered = Buffer.from(sound);
    altered[at] ^= 1 << bit;
    return read(altered).then(
      () => false,
      ({ code }) => code === Code.INVALID_ARGUMENT,
    );
  });
  await t.resolves(fc.assert(refused, { seed: 5, numRuns: 400 }));
});

t.test("trusted keys and the trial's timeout are checked", async (t) => {
  const faults = (updateConfig) => configurationFaults(ClusterConfiguration.create({ updateConfig }));
  t.same(faults({ trustedKeys: [keys.publicKey], trialTimeoutSeconds: 30 }), []);
  t.match(faults({ trustedKeys: [Buffer.alloc(5)], trialTimeoutSeconds: 29 }), [
    /keys\[0\]: it is not an Ed/,
    /29 is not from 30/,
  ]);
  t.match(faults({ trustedKeys: Array(17).fill(keys.publicKey) }), [/the limit is 16/]);
});
