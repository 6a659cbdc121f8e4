import type { DeprecatedApi } from "cairn-os/plugin/messages";

/** Reads an API server's metrics for the deprecated APIs that it has served and that have a release for their removal. */
export function deprecatedApisIn(metrics: string): DeprecatedApi[] {
  return [...metrics.matchAll(/^apiserver_requested_deprecated_apis\{(.*)\} 1$/gm)].flatMap(([, labels = ""]) => {
    const label = (name: string): string => new RegExp(`\\b${name}="([^"]*)"`).exec(labels)?.[1] ?? "";
    const name = `${[label("group"), label("version")].filter(Boolean).join("/")} ${label("resource")}`;
    return label("removed_release") ? [{ name, removedIn: label("removed_release") }] : [];
  });
}
