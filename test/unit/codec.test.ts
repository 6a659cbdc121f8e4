import t from "tap";
import { sameBytes } from "../../lib/protobuf.ts";
import { ApproveNodeRequest, StoredMember } from "../../proto/generated/index.ts";

t.test("unset bytes read as empty bytes, stay off the wire, and in a oneof read as null", async (t) => {
  for (const member of [StoredMember.create(), StoredMember.decode(Buffer.alloc(0))]) {
    t.ok(sameBytes(member.caKey, new Uint8Array()));
    t.equal(StoredMember.encode(member).length, 0);
  }
  t.equal(ApproveNodeRequest.create().publicKey, null);
});
