// Arguments that an operator gives to one of Kubernetes' programs.
import { type Setting, setting } from "cairn-os/plugin";

/** Why a flag with this value is refused, if it is. */
export type FlagRule = (name: string, value: string) => string | false | undefined;

export function argumentsSetting(program: string, rule: FlagRule): Setting<Readonly<Record<string, string>>> {
  const fault = (name: string, value: string): string | false | undefined => {
    // The programs read "_" in a flag's name as "-".
    if (!/^[a-z][a-z0-9-]*$/.test(name))
      return "write a flag's name in lower case, with dashes inside and none before it";
    return value.includes("\0") ? "its value holds a NUL" : rule(name, value);
  };
  return setting.map(setting.text(), {
    description: `Further flags of ${program}, by name and without "--".`,
    scope: "node",
    trial: "live",
    maxItems: 64,
    check: (flags) => Object.fromEntries(Object.entries(flags).map(([name, value]) => [name, fault(name, value)])),
  });
}
