import { defineSettings, setting } from "cairn-os/plugin";
import { excerpt } from "cairn-os/plugin/text";

const tpm = setting.record({
  fingerprint: setting.text({
    description: "The node's tpmFingerprint.",
    required: true,
    maxLength: 64,
    check: (text) => !/^[0-9a-f]{64}$/i.test(text) && `"${excerpt(text)}" is not 64 hexadecimal digits`,
  }),
  hostname: setting.text({
    description: "The hostname that the node gets. Without one it keeps its own.",
    maxLength: 63,
    check: (text) =>
      !/^[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*$/.test(text) &&
      `"${excerpt(text)}" is not a lower-case host name`,
  }),
});

function repeated(values: readonly (string | undefined)[]): string | undefined {
  const seen = new Set<string>();
  return values.find((value) => value && seen.size === seen.add(value).size);
}

const settings = defineSettings(
  "admission",
  {
    mode: setting.choice(["manual", "attested"], {
      default: "manual",
      description:
        "With attested, a node that proves a listed TPM and a trusted boot needs no approval, and from then on gets the cluster's part of its disk's key only with that proof.",
    }),
    tpms: setting.list(tpm, {
      description: "The TPMs of the machines that attested admission lets in.",
      maxItems: 5000,
      check(all) {
        const twice =
          repeated(all.map(({ fingerprint }) => fingerprint.toLowerCase())) ??
          repeated(all.map(({ hostname }) => hostname));
        return twice && `${twice} is listed twice`;
      },
    }),
    secure_boot: setting.choice(["optional", "required"], {
      default: "optional",
      description: "With required, a node without Secure Boot cannot register, and health names those that are in.",
    }),
  },
  { description: "Which machines may join." },
);

export type AdmissionSettings = ReturnType<typeof settings.read>;

export default settings;
