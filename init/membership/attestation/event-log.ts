// Reads the firmware's log of measurements, in the format of the TCG's PC Client profile.
import { PCR } from "../../../lib/pki/boot-policy.ts";
import type { Attestation } from "../../../proto/generated/index.ts";

const SHA256 = 0x0b;
const EVENT = { noAction: 3, separator: 4 };
/** Places in the first entry, which has the older format and lists the log's algorithms. */
const FIRST = { dataBytes: 28, data: 32, algorithms: 56 };

/** What was measured into PCR 7. Throws if the log is cut short. */
export function firmwareEventsIn(log: Buffer): Pick<Attestation, "firmwareDigests" | "authorities"> {
  const digestBytes = new Map<number, number>();
  for (let index = 0; index < log.readUInt32LE(FIRST.algorithms); index++) {
    const at = FIRST.algorithms + 4 + 4 * index;
    digestBytes.set(log.readUInt16LE(at), log.readUInt16LE(at + 2));
  }
  let at = FIRST.data + log.readUInt32LE(FIRST.dataBytes);
  const take = (bytes: number): Buffer => {
    at += bytes;
    return log.subarray(at - bytes, at);
  };
  const [firmwareDigests, authorities]: [Buffer[], Buffer[]] = [[], []];
  for (let isSeparated = false; at < log.length; ) {
    const [register, type] = [take(4).readUInt32LE(), take(4).readUInt32LE()];
    const digests = new Map<number, Buffer>();
    for (let count = take(4).readUInt32LE(); count > 0; count--) {
      const algorithm = take(2).readUInt16LE();
      digests.set(algorithm, take(digestBytes.get(algorithm) ?? 0));
    }
    const data = take(take(4).readUInt32LE());
    if (register !== PCR.firmwareKeys || type === EVENT.noAction) continue;
    if (isSeparated) authorities.push(data);
    else if (type === EVENT.separator) isSeparated = true;
    else firmwareDigests.push(digests.get(SHA256) ?? Buffer.alloc(0));
  }
  return { firmwareDigests, authorities };
}
