/** Building an image, signing, writing or serving one, a driver of local clusters, or the test suite. */
export type Purpose = "image" | "secure-boot" | "write" | "serve" | "qemu" | "sandbox" | "test";

/** Throws one message that lists all that the host lacks for these purposes, and how to get it. */
export function requireHost(...purposes: Purpose[]): void;
