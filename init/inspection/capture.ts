import { readdir } from "node:fs/promises";
import { type Init, toMillis } from "../../lib/formats/protobuf.ts";
import { CAPTURE } from "../../lib/network/capture-limits.ts";
import { API_PORT } from "../../lib/network/endpoint.ts";
import { Code, RpcError, refuseFaults } from "../../lib/rpc/status.ts";
import { messageOf } from "../../lib/text/errors.ts";
import { excerpt } from "../../lib/text/text.ts";
import type { CapturePiece, CaptureRequest } from "../../proto/generated/index.ts";
import { linked } from "../runtime/clock.ts";
import { filter as outputOf } from "../runtime/filter.ts";
import type { Scope } from "../runtime/scope.ts";

async function checkRequest({ link, filter, duration }: CaptureRequest): Promise<number> {
  const [links, ms] = [await readdir("/sys/class/net"), duration ? toMillis(duration) : 0];
  refuseFaults(
    [
      link !== "any" &&
        !links.includes(link) &&
        `the node has no link "${excerpt(link, 40)}"; "cairnctl node links" lists them`,
      filter.length > CAPTURE.maxFilter && `the filter is over the limit of ${CAPTURE.maxFilter} characters`,
      /[^\s -~]/.test(filter) && "the filter must be printable ASCII",
      !(ms >= 1 && ms <= CAPTURE.maxMs) && "the duration must be above zero and at most an hour",
    ].flatMap((cause) => cause || []),
  );
  return ms;
}

/** `running` has an entry for each capture that is under way. */
export async function* capture(
  scope: Scope,
  request: CaptureRequest,
  signal: AbortSignal,
  running: Set<unknown>,
): AsyncGenerator<Init<CapturePiece>> {
  const [ms, { link, filter }] = [await checkRequest(request), request];
  if (running.size >= CAPTURE.maxAtOnce)
    throw new RpcError(Code.RESOURCE_EXHAUSTED, `${CAPTURE.maxAtOnce} captures are under way, which is the limit`);
  const terms = [!filter.includes(`${API_PORT}`) && `not tcp port ${API_PORT}`, filter.trim() && `(${filter})`];
  const options = [
    "-i",
    link,
    "-w",
    "-",
    "--packet-buffered",
    "--immediate-mode",
    "--no-promiscuous-mode",
    "-n",
    "-Z",
    "root",
  ];
  const over = linked(signal);
  let [bytes, counts] = [0, ""];
  let timer: NodeJS.Timeout | undefined;
  const onEnd = (said: string): void => {
    counts = said.match(/^\d+ packets? (captured|dropped by kernel)/gm)?.join(", ") ?? "";
  };
  running.add(over);
  try {
    const args = [...options, "--", terms.filter(Boolean).join(" and ")];
    for await (const data of outputOf(scope, "tcpdump", args, undefined, { until: over.signal, onEnd })) {
      // The file's header comes once tcpdump listens, which on a slow machine is a while after its start.
      timer ??= setTimeout(() => over.abort(), ms);
      bytes += data.length;
      if (bytes >= CAPTURE.maxBytes) over.abort();
      yield { data };
    }
  } catch (error) {
    throw new RpcError(bytes === 0 ? Code.INVALID_ARGUMENT : Code.ABORTED, messageOf(error));
  } finally {
    clearTimeout(timer);
    over.abort();
    running.delete(over);
  }
  yield { summary: bytes >= CAPTURE.maxBytes ? `${counts}; it ended at the limit of 1 GiB` : counts };
}
