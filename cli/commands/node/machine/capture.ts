import type { Command } from "commander";
import { fromMillis } from "../../../../lib/formats/protobuf.ts";
import { NodeInspectionRpc } from "../../../../proto/generated/index.ts";
import { download } from "../../../output/downloads.ts";
import { formatDuration, parseDuration } from "../../../output/duration.ts";
import { type OutputOptions, outputOption, subcommand } from "../../../output/output.ts";
import { acceptingStandardStream, refuseSharedOutput } from "../../../output/standard-streams.ts";
import { progress } from "../../../output/terminal.ts";
import { directOption, onNode, type Target } from "../../../session/node-access.ts";

const DEFAULT_MS = 10_000;

interface Flags extends OutputOptions {
  link: string;
  filter?: string;
  duration?: number;
  yes?: boolean;
}

async function capture({ id, caller }: Target, path: string, { link, filter, duration = DEFAULT_MS, ...flags }: Flags) {
  refuseSharedOutput(path, flags.output);
  const request = { nodeId: id, link, filter, duration: fromMillis(duration) };
  async function* pieces(signal: AbortSignal): AsyncGenerator<{ data: Uint8Array }> {
    let hasBegun = false;
    try {
      for await (const piece of caller.stream(NodeInspectionRpc.capture, request, { signal, isDownload: true })) {
        if (!hasBegun) progress(`Capturing on ${link} for ${formatDuration(duration)}. Ctrl-C ends it sooner.`);
        hasBegun = true;
        if (piece.summary) progress(piece.summary);
        yield piece;
      }
    } catch (error) {
      // What has been captured until then is kept.
      if (!signal.aborted || !hasBegun) throw error;
    }
  }
  await download(path, pieces, { what: "A capture", ...flags });
}

export function addCaptureCommand(node: Command): void {
  const summary = 'capture packets into a pcap file; "-" is standard output';
  acceptingStandardStream(
    subcommand(
      node,
      "capture <node> <file>",
      summary,
      'cairnctl node capture m1 --link eth0 --filter "udp port 53" dns.pcap',
    ),
  )
    .requiredOption("--link <link>", 'a link of the node, or "any"')
    .option("--filter <expression>", "as tcpdump takes it; the API's port is left out unless this names it")
    .option("--duration <duration>", "how long, up to 1h (default: 10s)", (text) => parseDuration(text, "1h"))
    .option("-y, --yes", "replace the file without asking")
    .addOption(directOption())
    .addOption(outputOption())
    .action(onNode(capture));
}
