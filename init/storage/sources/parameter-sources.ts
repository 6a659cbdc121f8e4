import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { readIfPresent } from "../../../lib/files/files.ts";
import { ESP_PARAMETERS_PATH } from "../../../lib/formats/disk-layout.ts";
import { type Completion, MAX_PARAMETERS_BYTES, parseParameters } from "../../../lib/parameters/parse.ts";
import type { SettingsSchema } from "../../../lib/settings/schema.ts";
import { messageOf } from "../../../lib/text/errors.ts";
import type { NodeParameters } from "../../../proto/generated/index.ts";
import type { Machine } from "../../machine/machine.ts";
import type { Scope } from "../../runtime/scope.ts";
import type { Esp } from "../esp.ts";
import { checkSize, readLimited } from "../limited-read.ts";
import { readVolume } from "./labelled-volume.ts";

const FW_CFG_NAME = "opt/dev.cairn/parameters";
const VOLUME_LABEL = "CAIRNPARAMS";
const VOLUME_PATHS = ["parameters.yaml", ESP_PARAMETERS_PATH];

/** The parameters that a reset or an install leaves on the ESP, until the node has stored them. */
export const RESET_PARAMETERS_PATH = "cairn/reset-parameters";

export interface ParameterSource {
  readonly name: string;
  /** Undefined if this source offers nothing. Writes to no disk. */
  read(scope: Scope): Promise<Uint8Array | undefined>;
  /** Adds what the last read has found beside the parameters. */
  readonly complete?: Completion;
}

export function espSource(esp: Esp, path: string): ParameterSource {
  return { name: `${path} on the ESP`, read: () => esp.read(path, MAX_PARAMETERS_BYTES) };
}

export function fwCfgSource(machine: Machine): ParameterSource {
  const directory = `/sys/firmware/qemu_fw_cfg/by_name/${FW_CFG_NAME}`;
  const readSize = (): Promise<Buffer | undefined> => readIfPresent(`${directory}/size`);
  return {
    name: `fw_cfg ${FW_CFG_NAME}`,
    async read(scope) {
      // The driver is loaded before giving up, so that a missing driver is not taken for missing parameters.
      const size = (await readSize()) ?? (await machine.loadModules(scope, ["qemu_fw_cfg"]).then(readSize));
      if (!size) return undefined;
      checkSize(Number(size.toString()), MAX_PARAMETERS_BYTES);
      return readFile(`${directory}/raw`);
    },
  };
}

export function volumeSource(machine: Machine): ParameterSource {
  return {
    name: `the volume labelled ${VOLUME_LABEL}`,
    read: (scope) =>
      readVolume(scope, machine, [VOLUME_LABEL], async (top, device) => {
        for (const path of VOLUME_PATHS) {
          const bytes = await readLimited(join(top, path), MAX_PARAMETERS_BYTES);
          if (bytes) return bytes;
        }
        throw new Error(`${device} has no file named ${VOLUME_PATHS.join(" or ")}`);
      }),
  };
}

/**
 * The parameters of the first source that offers any, or undefined. A bad source is an error and not a reason to try
 * the next, which could put the node into another cluster than was meant.
 */
export async function findParameters(
  scope: Scope,
  sources: readonly ParameterSource[],
  schema: SettingsSchema,
): Promise<{ source: string; parameters: NodeParameters } | undefined> {
  for (const { name, read, complete } of sources) {
    const bytes = await read(scope).catch((error: unknown) => {
      throw new Error(`${name}: ${messageOf(error)}`, { cause: error });
    });
    if (bytes) return { source: name, parameters: parseParameters(name, bytes, schema, complete) };
  }
  return undefined;
}
