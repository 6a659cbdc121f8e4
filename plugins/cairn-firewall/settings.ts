import { defineSettings, setting } from "cairn-os/plugin";
import { excerpt } from "cairn-os/plugin/text";

const TRIED = { scope: "node", trial: "access" } as const;

/** The first and last port of "443" or "30000-32767". */
export function parsePorts(text: string): readonly [number, number] | undefined {
  const [first, last = first] = /^(\d{1,5})(?:-(\d{1,5}))?$/.exec(text)?.slice(1).filter(Boolean).map(Number) ?? [];
  return first && last && first <= last && last <= 65_535 ? [first, last] : undefined;
}

const ports = setting.text({
  maxLength: 11,
  check: (text) => !parsePorts(text) && `"${excerpt(text)}" is neither a port nor a range such as 8000-8099`,
});

const rule = setting.record({
  ports: setting.list(ports, {
    description: "Ports, and ranges such as 8000-8099.",
    required: true,
    maxItems: 64,
    check: ({ length }) => length === 0 && "it must name a port",
  }),
  protocol: setting.choice(["tcp", "udp"], { default: "tcp", description: "The ports' protocol." }),
  from: setting.list(setting.prefix(), {
    description: "The prefixes that may reach them. 0.0.0.0/0 and ::/0 are anyone.",
    required: true,
    maxItems: 256,
  }),
});

const settings = defineSettings(
  "firewall",
  {
    default: setting.choice(["allow", "deny"], {
      ...TRIED,
      default: "allow",
      description:
        "What happens at a port that no rule names. With deny, those that running plugins declare stay open.",
    }),
    rules: setting.list(rule, {
      ...TRIED,
      description: "A port that rules name is open only to their prefixes.",
      maxItems: 128,
    }),
    closed_to_pods: setting.list(setting.prefix(), {
      scope: "node",
      trial: "live",
      default: ["169.254.0.0/16", "fe80::/10"],
      description: "Prefixes that pods cannot reach. Clouds serve credentials at link-local addresses.",
      maxItems: 256,
    }),
  },
  { description: "What may reach the nodes' own ports, and where pods may not go." },
);

export type FirewallSettings = ReturnType<typeof settings.read>;

export default settings;
