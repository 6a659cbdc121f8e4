// RFC 5424 over TCP or TLS. Each message is preceded by its length (RFC 6587), so no text in one can begin another.
import { once } from "node:events";
import { connect, isIP, type Socket } from "node:net";
import { connect as connectTls } from "node:tls";
import { abortable, type LogEntry } from "cairn-os/plugin";
import { type Egress, trustedBy } from "../cairn-machine/api.ts";
import type { Origin, Sender } from "./sender.ts";

const SEVERITY = { error: 3, warn: 4, info: 6, debug: 7 };
const FACILITY = { kernel: 0, daemon: 3, audit: 13 };
const MAX_APP_NAME = 48;

export function syslogFrame({ id, hostname }: Origin, { time, name, level, message, fields }: LogEntry): string {
  const kind = name === "kernel" ? "kernel" : name === "api.calls" || name.endsWith(".audit") ? "audit" : "daemon";
  const app = name.replace(/^role\./, "").slice(0, MAX_APP_NAME);
  const header = `<${FACILITY[kind] * 8 + SEVERITY[level]}>1 ${new Date(time).toISOString()} ${hostname} ${app} ${id} - -`;
  const text = [header, message, fields].filter(Boolean).join(" ");
  return `${Buffer.byteLength(text)} ${text}`;
}

export function syslogSender(url: URL, origin: Origin, egress: Egress): Sender {
  const [host, isSecure] = [url.hostname.replace(/^\[|\]$/g, ""), url.protocol === "syslog+tls:"];
  const target = { host, port: Number(url.port) || (isSecure ? 6514 : 514) };
  const socket: Socket = isSecure
    ? connectTls({ ...target, ca: trustedBy(egress), ...(!isIP(host) && { servername: host }) })
    : connect(target);
  const connected = once(socket, isSecure ? "secureConnect" : "connect");
  connected.catch(() => {});
  // Reading notices a receiver that has closed the connection, before another batch is lost in it.
  socket
    .on("error", () => {})
    .setKeepAlive(true, 10_000)
    .resume();
  return {
    async send(signal, entries) {
      await abortable(signal, connected);
      const text = entries.map((entry) => syslogFrame(origin, entry)).join("");
      const written = new Promise<void>((resolve, reject) =>
        socket.write(text, (error) => (error ? reject(error) : resolve())),
      );
      await abortable(signal, written);
      return 0;
    },
    close: () => void socket.destroy(),
  };
}
