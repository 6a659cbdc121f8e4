import t from "tap";
import { CallLimiter } from "../../init/api/call-limiter.ts";
import { MAX_HOLDERS, MAX_WAIT_MS, Pacer } from "../../init/api/connections/pacer.ts";

const turns = (pacer, count, holder = "a", now = 0) =>
  Array.from({ length: count }, () => pacer.book(holder, 300, now));

t.test("a holder gets its burst at once, then its rate, and no turn that is too far ahead", async (t) => {
  const pacer = new Pacer({ burst: 3, perSecond: 10 });
  t.same(turns(pacer, 8), [0, 0, 0, 100, 200, 300, undefined, undefined]);
  t.same(turns(pacer, 4, "b"), [0, 0, 0, 100], "another holder is not held up");
  t.same(turns(pacer, 2, "a", 100), [300, undefined], "a refusal has booked nothing");
  t.same(turns(pacer, 4, "a", 60_000), [0, 0, 0, 100], "a long rest gives no more than one burst");
});

t.test("a turn that is refunded costs nothing", async (t) => {
  const pacer = new Pacer({ burst: 1, perSecond: 10 });
  for (let turn = 0; turn < 50; turn++) {
    pacer.book("a", 300, 0);
    pacer.refund("a");
  }
  t.same(turns(pacer, 2), [0, 100]);
});

t.test("only so many holders are remembered", async (t) => {
  const pacer = new Pacer({ burst: 1, perSecond: 10 });
  for (let holder = 0; holder <= MAX_HOLDERS; holder++) pacer.book(`${holder}`, 0, 0);
  t.same([...turns(pacer, 1, `${MAX_HOLDERS}`), ...turns(pacer, 1, "0")], [100, 0]);
});

t.test("a caller that is far past its rate loses its connection, unless it is in the control plane", async (t) => {
  const roster = { directory: { nodes: [{ id: "member", forwards: true }] } };
  const isClosed = (principalOf) => {
    const limiter = new CallLimiter();
    let closed = false;
    for (let call = 0; call < 10 * MAX_WAIT_MS && !closed; call++) {
      try {
        limiter.book({ principal: principalOf(call), address: "192.0.2.1", close: () => (closed = true) }, roster);
      } catch (error) {
        t.match(error.message, /far past its rate/);
      }
    }
    return closed;
  };
  const node = (name) => () => ({ kind: "node", name, publicKey: Buffer.from(name) });
  t.same([isClosed(node("worker")), isClosed(node("member"))], [true, false]);
  t.ok(
    isClosed((call) => ({ kind: "stranger", publicKey: Buffer.from(`${call}`) })),
    "new keys do not help a stranger",
  );
});
