import { defineSettings, type Setting, setting } from "cairn-os/plugin";

const enforcement: Setting<boolean | undefined> = setting.flag({
  description:
    "Whether workers enforce NetworkPolicies. Unless this is set they do, except that policies which were made while " +
    "none was enforced wait for true. With pod_network none, that is left to your CNI.",
  default: undefined,
});

export default defineSettings("kubernetes", { network_policy: enforcement });
