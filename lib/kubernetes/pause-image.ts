/** The image that holds each pod's namespaces open. No registry has it: it is built into the root, at `archive`. */
export const PAUSE_IMAGE = { name: "cairn.invalid/pause:1", archive: "/usr/lib/cairn/pause.tar" } as const;
