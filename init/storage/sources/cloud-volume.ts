// A NoCloud volume or a config drive as a source of parameters.
import { join } from "node:path";
import { MAX_PARAMETERS_BYTES } from "../../../lib/parameters/parse.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import type { NodeParameters } from "../../../proto/generated/index.ts";
import type { Machine } from "../../machine/machine.ts";
import type { Scope } from "../../runtime/scope.ts";
import { readLimited } from "../limited-read.ts";
import { readVolume } from "./labelled-volume.ts";
import type { ParameterSource } from "./parameter-sources.ts";

const LABELS = ["cidata", "CIDATA", "config-2", "CONFIG-2"];
/** Each file's name on a NoCloud volume, and on a config drive. */
const FILES = {
  user: ["user-data", "openstack/latest/user_data"],
  meta: ["meta-data", "openstack/latest/meta_data.json"],
  network: ["network-config", "openstack/latest/network_data.json"],
  interfaces: ["openstack/content/0000"],
};

async function firstOf(top: string, names: readonly string[]): Promise<{ name: string; bytes: Buffer } | undefined> {
  for (const name of names) {
    const bytes = await readLimited(join(top, name), MAX_PARAMETERS_BYTES).catch((error) => {
      throw new Error(`${name}: ${messageOf(error)}`);
    });
    if (bytes) return { name, bytes };
  }
  return undefined;
}

export function cloudSource(machine: Machine): ParameterSource {
  let complete = (given: NodeParameters): NodeParameters => given;
  const told = new Set<string>();
  const tell = ({ log }: Scope, file: string, notes: readonly string[]): void => {
    for (const note of notes.filter((each) => !told.has(each))) log.warn("%s: %s", file, note);
    for (const note of notes) told.add(note);
  };

  async function read(scope: Scope, top: string): Promise<Uint8Array | undefined> {
    const { fillIn, isForCloudInit, readHostname, readNetworkConfig } = await import(
      "../../../lib/cloud-init/cloud-init.ts"
    );
    const [user, meta, config, interfaces] = await Promise.all(
      Object.values(FILES).map((names) => firstOf(top, names)),
    );
    const isParameters = user && !isForCloudInit(user.bytes);
    const isCloudConfig = user && !isParameters && user.bytes.includes("#cloud-config");
    if (isCloudConfig) tell(scope, user.name, ["it is a cloud-config, of which only the host name is used"]);
    if (interfaces && !config)
      tell(scope, interfaces.name, ["Cairn reads no interfaces file; have the hypervisor write NoCloud"]);
    let hostname = "";
    for (const { name, bytes } of [meta ?? [], isCloudConfig ? user : []].flat()) {
      const { value, notes } = readHostname(name, bytes);
      tell(scope, name, notes);
      hostname = value || hostname;
    }
    const found = config && readNetworkConfig(config.name, config.bytes);
    if (found) tell(scope, config.name, found.notes);
    complete = (given) => fillIn(given, { hostname, network: found?.value ?? null });
    return isParameters ? user.bytes : undefined;
  }

  return {
    name: "the user data of a NoCloud volume or a config drive",
    read: (scope) => readVolume(scope, machine, LABELS, (top) => read(scope, top)),
    complete: (given) => complete(given),
  };
}
