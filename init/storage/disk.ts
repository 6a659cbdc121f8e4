import { ESP, ESP_PARAMETERS_PATH } from "../../lib/formats/disk-layout.ts";
import { Code, RpcError } from "../../lib/rpc/status.ts";
import type { Machine } from "../machine/machine.ts";
import type { Scope } from "../runtime/scope.ts";
import { Value, type Watchable } from "../runtime/value.ts";
import { dataPartition } from "./data-partition.ts";
import { type DataVolume, dataDirectory } from "./data-volume.ts";
import { Directories } from "./directories.ts";
import { Encryption } from "./encryption/encryption.ts";
import { MeasuredBoot } from "./encryption/measured-boot.ts";
import { Tpm } from "./encryption/tpm.ts";
import { Esp } from "./esp.ts";
import { partitionDevice } from "./partition-table.ts";
import { cloudSource } from "./sources/cloud-volume.ts";
import { espSource, fwCfgSource, type ParameterSource, volumeSource } from "./sources/parameter-sources.ts";

const DATA_MOUNT_POINT = "/data";
const ESP_MOUNT_POINT = "/esp";
/** The initramfs leaves the files of an installation medium here, in memory. */
export const MEDIUM_DIRECTORY = "/run/medium";

/** The places where a node keeps and finds things. */
export interface Disk {
  readonly esp: Esp;
  readonly data: DataVolume;
  readonly directories: Directories;
  /** Undefined in a sandbox. */
  readonly measuredBoot?: MeasuredBoot;
  /** The sources of parameters, in the order in which they are tried. */
  readonly parameterSources: readonly ParameterSource[];
  /** Changes when a source may have appeared. */
  readonly devices: Watchable<unknown>;
  /** The kernel's name for the disk whose ESP and slots are used. It changes if a mirror loses that one. */
  readonly system?: Value<string>;
  /** Whether the machine has started from an installation medium, and so can store nothing. */
  readonly isMedium?: boolean;
}

function mediumOf(machine: Machine, directories: Directories): Disk {
  const esp = new Esp(MEDIUM_DIRECTORY);
  const measuredBoot = new MeasuredBoot(new Tpm(), esp);
  const served = { ...espSource(esp, ESP_PARAMETERS_PATH), name: "the network boot's parameters" };
  const data: DataVolume = {
    ...dataDirectory(DATA_MOUNT_POINT, esp),
    protectionFor: (parameters) => new Encryption(machine, "", measuredBoot).protectionFor(parameters),
    requestWipe: () =>
      Promise.reject(new RpcError(Code.FAILED_PRECONDITION, "nothing is installed; use cairnctl node install")),
  };
  const parameterSources = [fwCfgSource(machine), served, volumeSource(machine), cloudSource(machine)];
  return { esp, data, directories, parameterSources, devices: machine.devices, isMedium: true, measuredBoot };
}

/** Describes the machine's disk, without reading or writing it. */
export function diskOf(scope: Scope, machine: Machine): Disk {
  const { bootDisk, devices } = machine;
  const directories = new Directories(DATA_MOUNT_POINT, "/run/cairn");
  if (machine.bootMedium) return mediumOf(machine, directories);
  if (bootDisk === undefined) {
    const esp = new Esp(ESP_MOUNT_POINT);
    const parameterSources = [espSource(esp, ESP_PARAMETERS_PATH)];
    return { esp, data: dataDirectory(DATA_MOUNT_POINT, esp), directories, parameterSources, devices };
  }
  const system = new Value(bootDisk);
  const esp = new Esp(ESP_MOUNT_POINT, {
    scope,
    machine,
    get path() {
      return partitionDevice(`/dev/${system.get()}`, ESP.number);
    },
  });
  const parameterSources = [
    fwCfgSource(machine),
    espSource(esp, ESP_PARAMETERS_PATH),
    volumeSource(machine),
    cloudSource(machine),
  ];
  const measuredBoot = new MeasuredBoot(new Tpm(), esp);
  return {
    esp,
    measuredBoot,
    data: dataPartition(machine, bootDisk, esp, DATA_MOUNT_POINT, measuredBoot),
    directories,
    parameterSources,
    devices,
    system,
  };
}
