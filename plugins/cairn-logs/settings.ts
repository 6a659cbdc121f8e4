import { defineSettings, setting } from "cairn-os/plugin";

const SCHEMES = ["syslog+tcp", "syslog+tls", "otlp+http", "otlp+https"];

function urlFault(text: string): string | false {
  const { protocol, hostname, pathname, search, hash } = new URL(text);
  if (!SCHEMES.includes(protocol.slice(0, -1))) return `it must begin with ${SCHEMES.join("://, ")}://`;
  if (!hostname || !URL.canParse(text.replace(protocol, "http:"))) return "it has no host";
  if (search || hash) return "it must have no query or fragment";
  return protocol.startsWith("syslog") && pathname.length > 1 && "a syslog server has no path";
}

const destination = setting.record(
  {
    url: setting.url({
      description: "syslog+tcp://, syslog+tls://, otlp+http:// or otlp+https://, then HOST:PORT and, for OTLP, a path.",
      required: true,
      maxLength: 200,
      check: urlFault,
    }),
    level: setting.choice(["debug", "info", "warn", "error"], {
      description: "The least severe entries that are sent.",
      default: "info",
    }),
    authorization: setting.text({
      description: 'For OTLP: the Authorization header, such as "Bearer TOKEN".',
      secret: true,
      check: (text) => !/^[ -~]+$/.test(text) && "it must be one line of printable ASCII",
    }),
  },
  {
    identity: ["url"],
    check: ({ url, authorization }) => ({
      authorization: authorization !== undefined && url.startsWith("syslog") && "syslog has no such header",
    }),
  },
);

const settings = defineSettings(
  "logs",
  {
    destinations: setting.list(destination, {
      description: "Where each node sends all that `node logs` shows of it.",
      scope: "node",
      maxItems: 4,
      check: (all) => new Set(all.map(({ url }) => url)).size < all.length && "a URL is given twice",
    }),
  },
  { description: "Sending logs elsewhere." },
);

export type Destination = ReturnType<typeof settings.read>["destinations"][number];

export default settings;
