import { type LeaderStore, Value, type Watchable } from "cairn-os/plugin";
import { decodeVersioned } from "cairn-os/plugin/files";
import { StoredRotation } from "cairn-os/plugin/messages";
import { sameMessage } from "cairn-os/plugin/rpc";

const KEY = "rotation";
const FORMAT_VERSION = 1;

const decode = (bytes: Uint8Array | undefined): StoredRotation =>
  bytes
    ? decodeVersioned(StoredRotation, KEY, bytes, FORMAT_VERSION)
    : StoredRotation.create({ formatVersion: FORMAT_VERSION });

/** The key whose turn it is, while a rotation is under way. */
export const presentKey = ({ request, keysDone }: StoredRotation): string | undefined => request?.keys[keysDone];

/** The plugin's one record. A change is stored before anyone sees it. */
export class RotationRecord {
  readonly #store: LeaderStore;
  readonly #value: Value<StoredRotation>;

  static async load(store: LeaderStore): Promise<RotationRecord> {
    return new RotationRecord(store, decode(await store.get(KEY)));
  }

  private constructor(store: LeaderStore, stored: StoredRotation) {
    this.#store = store;
    this.#value = new Value(stored, (a, b) => sameMessage(StoredRotation, a, b));
  }

  get current(): Watchable<StoredRotation> {
    return this.#value;
  }

  /** `edit` is given a copy that has all earlier changes. If it throws, nothing is stored. */
  async change(edit: (record: StoredRotation) => void): Promise<void> {
    let changed = this.#value.get();
    await this.#store.change((present) => {
      changed = decode(present.get(KEY));
      edit(changed);
      const isSame = sameMessage(StoredRotation, changed, decode(present.get(KEY)));
      return isSame ? undefined : { put: { [KEY]: StoredRotation.encode(changed) } };
    });
    this.#value.set(StoredRotation.create(changed));
  }
}
