// The names, in `cluster rotate` and in nodes' reports, of the two keys that every node knows.
export const CA_KEY = "ca";
export const OWNER_KEY = "owner";
