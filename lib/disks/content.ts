// The words for what is on a disk that has no signature, where something depends on them.
import type { Disk } from "../../proto/generated/index.ts";

export const UNFINISHED_INSTALL = "unfinished install";
export const NO_MEDIUM = "no medium";

export const holdsData = ({ blank, content }: Disk): boolean => !blank && content !== UNFINISHED_INSTALL;
