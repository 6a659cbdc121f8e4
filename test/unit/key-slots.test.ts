import fc from "fast-check";
import t from "tap";
import { CLUSTER, LOCAL, nextStep, RECOVERY } from "../../init/storage/encryption/key-slots.ts";

const UNKNOWN_KIND = 9;
const slots = (...kinds) => ({ present: [...kinds.keys()], recorded: kinds.map((kind, number) => ({ kind, number })) });
const worker = {
  ...slots(CLUSTER, RECOVERY),
  secret: "kept",
  recordIsCurrent: true,
  wantsLocal: false,
  expelled: false,
  knowsOwner: true,
  recoveryIsStale: false,
  hasClusterKey: true,
};
const withLocal = slots(CLUSTER, RECOVERY, LOCAL);

for (const [name, change, step] of [
  ["a settled worker changes nothing", {}, undefined],
  ["a slot of a newer version is left alone", slots(CLUSTER, RECOVERY, UNKNOWN_KIND), undefined],
  [
    "the local slot comes before all else",
    { ...slots(RECOVERY), wantsLocal: true },
    { action: "add", kind: LOCAL, number: 1 },
  ],
  ["the local slot goes once it is not wanted", withLocal, { action: "erase", number: 2 }],
  ["it stays until the cluster has shown its key", { ...withLocal, hasClusterKey: false }, undefined],
  ["it stays until the record can find the cluster", { ...withLocal, recordIsCurrent: false }, { action: "record" }],
  ["a used recovery key is replaced", { recoveryIsStale: true }, { action: "add", kind: RECOVERY, number: 2 }],
  ["an expelled node erases its keys", { expelled: true }, { action: "decommission" }],
  ["it keeps the recovery slot", { ...slots(RECOVERY), expelled: true }, undefined],
  ["but not while its roles are winding down", { ...withLocal, expelled: true, wantsLocal: true }, undefined],
]) {
  t.test(name, async (t) => t.strictSame(nextStep({ ...worker, ...change }), step));
}

/** A disk and its node. `keys` is what each slot really opens with, whatever the record says. */
class World {
  keys = new Map([[0, { kind: LOCAL, secret: 0 }]]);
  recorded = [{ kind: LOCAL, number: 0 }];
  secrets = { inTpm: 0, ofRecord: 0, made: 0 };
  recordIsCurrent = false;
  enrolled = false;
  role = false;
  hasClusterKey = false;
  recoveryIsStale = false;

  get wantsLocal() {
    return this.role || !this.enrolled;
  }

  get secretIsLost() {
    return this.secrets.inTpm !== this.secrets.ofRecord;
  }

  ways() {
    const works = ({ kind, number }) =>
      this.keys.get(number)?.kind === kind &&
      (kind === RECOVERY || (!this.secretIsLost && this.keys.get(number).secret === this.secrets.inTpm));
    return this.recorded.filter(works).map(({ kind }) => kind);
  }

  /** The separate writes that a step is made of. */
  #writes({ action, kind, number }) {
    const record = (change = (kept) => kept) => {
      this.recorded = change(this.recorded.filter((slot) => this.keys.has(slot.number)));
      this.recordIsCurrent = true;
    };
    const replace = () => {
      record((kept) => [...kept.filter((slot) => slot.kind !== kind), { kind, number }]);
      if (kind === RECOVERY) this.recoveryIsStale = false;
    };
    const adopt = () => {
      record((kept) => kept.filter((slot) => slot.kind === RECOVERY));
      this.secrets.ofRecord = this.secrets.inTpm;
    };
    return {
      record: [record],
      erase: [() => this.keys.delete(number)],
      add: [() => this.keys.set(number, { kind, secret: this.secrets.inTpm }), replace],
      seal: [() => Object.assign(this.secrets, { inTpm: ++this.secrets.made }), adopt],
    }[action];
  }

  /** Returns whether it had nothing more to do before it ran out of writes. */
  work(writes, afterEach) {
    for (let left = writes; ; ) {
      const { recorded, recordIsCurrent, wantsLocal, hasClusterKey, recoveryIsStale } = this;
      const known = { recorded, recordIsCurrent, wantsLocal, hasClusterKey, recoveryIsStale };
      const step = nextStep({
        ...worker,
        ...known,
        present: [...this.keys.keys()],
        secret: this.secretIsLost ? "lost" : "kept",
      });
      if (!step) return true;
      for (const write of this.#writes(step)) {
        if (left-- === 0) return false;
        const before = this.ways();
        write();
        afterEach(before, this.ways());
      }
    }
  }

  reboot() {
    this.hasClusterKey = false;
    this.recoveryIsStale = this.ways().join() === `${RECOVERY}`;
  }
}

const EVENTS = {
  join: (world) => Object.assign(world, { enrolled: true, hasClusterKey: true, recordIsCurrent: false }),
  gainRole: (world) => Object.assign(world, { role: true }),
  loseRole: (world) => Object.assign(world, { role: false }),
  reboot: (world) => world.reboot(),
  clearTpm(world) {
    if (!world.ways().includes(RECOVERY)) return;
    world.secrets.inTpm = -1;
    world.reboot();
  },
};

t.test("whenever the power is cut, no needed way in is lost, and the slots end as wished", async (t) => {
  const history = fc.array(fc.tuple(fc.constantFrom(...Object.keys(EVENTS)), fc.nat(6)), {
    maxLength: 25,
    size: "max",
  });
  const holds = (promise, kept) => {
    if (!kept) throw new Error(`broken: ${promise}`);
  };
  const property = fc.property(history, (events) => {
    const world = new World();
    const check = (before, after) => {
      const lost = before.filter((kind) => !after.includes(kind));
      holds(
        "only the local slot is ever given up",
        lost.every((kind) => kind === LOCAL),
      );
      const canAsk = after.includes(CLUSTER) && world.recordIsCurrent;
      holds("and only for a cluster that can be asked", lost.length === 0 || (!world.wantsLocal && canAsk));
      holds("at most one slot is left over", world.keys.size <= 4);
    };
    for (const [event, writes] of events) {
      EVENTS[event](world);
      if (!world.work(writes, check)) world.reboot();
    }
    EVENTS.join(world);
    holds("the steps come to an end", world.work(16, check));
    const wished = [...(world.role ? [LOCAL] : []), CLUSTER, RECOVERY];
    holds("the slots are those wished", `${world.ways().sort()}` === `${wished}` && world.keys.size === wished.length);
  });
  t.doesNotThrow(() => fc.assert(property, { seed: 7835, numRuns: 2000 }));
});
