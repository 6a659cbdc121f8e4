import { X509Certificate } from "node:crypto";
import type { BackupConfig, ClusterConfiguration } from "../../proto/generated/index.ts";

interface Range {
  readonly least: number;
  readonly usual: number;
  readonly most: number;
}

export const INTERVAL_SECONDS: Range = { least: 5, usual: 86_400, most: 365 * 86_400 };
export const KEEP: Range = { least: 1, usual: 7, most: 1000 };
export const QUOTA_MEBIBYTES: Range = { least: 16, usual: 2048, most: 6144 };
export const MEBIBYTE = 1024 * 1024;

const MAX_URL_CHARACTERS = 512;
const MAX_CERTIFICATE_CHARACTERS = 16 * 1024;

export function quotaBytes(configuration: ClusterConfiguration | null | undefined): number {
  return (configuration?.consensusConfig?.quotaMebibytes || QUOTA_MEBIBYTES.usual) * MEBIBYTE;
}

function rangeCause(value: number, { least, most }: Range): string | undefined {
  return value === 0 || (value >= least && value <= most) ? undefined : `${value} is not from ${least} to ${most}`;
}

/** Never quotes the text, which may hold a password. */
function urlCause(text: string): string | undefined {
  if (text === "") return undefined;
  if (text.length > MAX_URL_CHARACTERS) return `it is over the limit of ${MAX_URL_CHARACTERS} characters`;
  if (!/^https?:\/\//.test(text) || !URL.canParse(text)) return "write it as https://HOST/BUCKET/FOLDER";
  const { username, password, search, hash, pathname } = new URL(text);
  if (username || password || search || hash) {
    return 'everyone can read it, so it takes no user and no query; use "cairnctl cluster backups credentials"';
  }
  return /^(\/[\w.-]+)+\/?$/.test(pathname)
    ? undefined
    : 'its path must be a bucket and any folders, in letters, digits, ".", "_" and "-"';
}

function certificateCause(pem: string): string | undefined {
  if (pem.length > MAX_CERTIFICATE_CHARACTERS)
    return `it is over the limit of ${MAX_CERTIFICATE_CHARACTERS} characters`;
  if (pem.includes("PRIVATE KEY-----")) return "it holds a private key; give only the certificate";
  try {
    if (pem !== "") new X509Certificate(pem);
    return undefined;
  } catch {
    return "it is not a certificate in PEM";
  }
}

function backupCauses({ intervalSeconds, keep, s3 }: BackupConfig): Record<string, string | undefined> {
  return {
    "backup_config.interval_seconds": rangeCause(intervalSeconds, INTERVAL_SECONDS),
    "backup_config.keep": rangeCause(keep, KEEP),
    "backup_config.s3.url": urlCause(s3?.url ?? ""),
    "backup_config.s3.region": /^[\w-]{0,64}$/.test(s3?.region ?? "") ? undefined : "it is not a name like us-east-1",
    "backup_config.s3.ca_certificate": certificateCause(s3?.caCertificate ?? ""),
  };
}

/** What is wrong with the settings for backups and for etcd's quota, each as "path: cause". */
export function safekeepingFaults({ backupConfig, consensusConfig }: ClusterConfiguration): string[] {
  const causes = {
    ...(backupConfig && backupCauses(backupConfig)),
    "consensus_config.quota_mebibytes": rangeCause(consensusConfig?.quotaMebibytes ?? 0, QUOTA_MEBIBYTES),
  };
  return Object.entries(causes).flatMap(([path, cause]) => (cause ? [`${path}: ${cause}`] : []));
}
