/** The part of `smartctl --json` that is used. What a disk does not say is absent. */
export interface Answer {
  readonly serial_number?: string;
  readonly smart_status?: { readonly passed: boolean };
  readonly temperature?: { readonly current?: number };
  readonly power_on_time?: { readonly hours?: number };
  readonly scsi_grown_defect_list?: number;
  readonly scsi_percentage_used_endurance_indicator?: number;
  readonly nvme_smart_health_information_log?: { readonly percentage_used?: number; readonly media_errors?: number };
  readonly ata_smart_attributes?: {
    readonly table: readonly { readonly id: number; readonly raw: { readonly value: number } }[];
  };
}

const ATA = { reallocated: 5, pending: 197 };
const WORN_RATIO = 0.9;

export interface Reading {
  readonly disk: string;
  readonly serial: string;
  readonly isPassing: boolean;
  readonly celsius: number | undefined;
  readonly powerOnSeconds: number | undefined;
  readonly wearRatio: number | undefined;
  readonly mediaErrors: number | undefined;
  /** Sectors that could not be read, and have not been replaced. */
  readonly unreadableSectors: number | undefined;
}

/** Undefined for a disk that has no SMART, or sleeps. */
export function readingOf(disk: string, answer: Answer): Reading | undefined {
  const { smart_status, nvme_smart_health_information_log: nvme, power_on_time } = answer;
  if (!smart_status) return undefined;
  const attribute = (wanted: number) => answer.ata_smart_attributes?.table.find(({ id }) => id === wanted)?.raw.value;
  const used = nvme?.percentage_used ?? answer.scsi_percentage_used_endurance_indicator;
  return {
    disk,
    serial: answer.serial_number ?? "",
    isPassing: smart_status.passed,
    celsius: answer.temperature?.current,
    powerOnSeconds: power_on_time?.hours && power_on_time.hours * 3600,
    wearRatio: used && used / 100,
    mediaErrors: nvme?.media_errors ?? attribute(ATA.reallocated) ?? answer.scsi_grown_defect_list,
    unreadableSectors: attribute(ATA.pending),
  };
}

export function warningFor(readings: readonly Reading[]): string | undefined {
  const faults = readings.flatMap(({ disk, serial, isPassing, wearRatio = 0, unreadableSectors }) => {
    const fault =
      (!isPassing && "is failing") ||
      (unreadableSectors && `has ${unreadableSectors} unreadable sectors`) ||
      (wearRatio >= WORN_RATIO && `has used ${Math.round(100 * wearRatio)}% of its life`);
    return fault ? `/dev/${disk} (${serial}) ${fault}` : [];
  });
  return faults[0] && `SMART says that ${faults.join(", and ")}; replace ${faults.length > 1 ? "them" : "it"}`;
}
