// cairn-os/plugin/text: errors, sizes and users' text, worded for messages.
export { labelKeyFault, labelValueFault } from "../../lib/cluster/labels.ts";
export { hasCode, messageOf } from "../../lib/text/errors.ts";
export { formatSize } from "../../lib/text/sizes.ts";
export { excerpt, printable } from "../../lib/text/text.ts";
