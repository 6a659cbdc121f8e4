export const CAPTURE = { maxMs: 3_600_000, maxBytes: 2 ** 30, maxFilter: 1024, maxAtOnce: 4 } as const;
