// OTLP over HTTP, in its JSON encoding.
import { once } from "node:events";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest } from "node:https";
import type { LogEntry } from "cairn-os/plugin";
import { agentFor, type Egress, trustedBy } from "../cairn-machine/api.ts";
import type { Origin, Sender } from "./sender.ts";
import type { Destination } from "./settings.ts";

const SEVERITY = { debug: 5, info: 9, warn: 13, error: 17 };
/** With these the receiver says that this batch will never do. Any other failure may be mended. */
const REFUSALS = [400, 413];
const MAX_ANSWER = 4096;

const attributes = (values: Readonly<Record<string, unknown>>): object[] =>
  Object.entries(values).map(([key, value]) => ({
    key,
    value: { stringValue: typeof value === "string" ? value : JSON.stringify(value) },
  }));

export function otlpRequest({ id, hostname }: Origin, entries: readonly LogEntry[]): object {
  const recordOf = ({ time, level, message, fields }: LogEntry): object => ({
    timeUnixNano: `${Math.round(time)}000000`,
    severityNumber: SEVERITY[level],
    severityText: level.toUpperCase(),
    body: { stringValue: message },
    attributes: attributes(fields ? JSON.parse(fields) : {}),
  });
  const resourceLogs = [...new Set(entries.map(({ name }) => name))].map((name) => ({
    resource: { attributes: attributes({ "service.name": name, "host.name": hostname, "host.id": id }) },
    scopeLogs: [{ scope: { name: "cairn" }, logRecords: entries.filter((each) => each.name === name).map(recordOf) }],
  }));
  return { resourceLogs };
}

export function otlpSender({ url: given, authorization }: Destination, origin: Origin, egress: Egress): Sender {
  const url = new URL(given.replace(/^otlp\+/i, ""));
  if (url.pathname === "/") url.pathname = "/v1/logs";
  const [agent, ca] = [agentFor(egress, url, true), trustedBy(egress)];
  const headers = { "content-type": "application/json", ...(authorization && { authorization }) };
  return {
    async send(signal, entries) {
      const options = { method: "POST", headers, agent, ca, signal };
      const request = (url.protocol === "https:" ? httpsRequest : httpRequest)(url, options);
      request.on("error", () => {}).end(JSON.stringify(otlpRequest(origin, entries)));
      const [response] = (await once(request, "response")) as [IncomingMessage];
      let answer = "";
      for await (const text of response.setEncoding("utf8")) answer = (answer + text).slice(0, MAX_ANSWER);
      const { statusCode = 500 } = response;
      if (REFUSALS.includes(statusCode)) return entries.length;
      if (statusCode >= 300) throw new Error(`it answered with the status ${statusCode}`);
      return Math.min(entries.length, Number(/"rejectedLogRecords": ?"?(\d+)/.exec(answer)?.[1] ?? 0));
    },
    close: () => agent.destroy(),
  };
}
