import { defineSettings, setting } from "cairn-os/plugin";

const MAX_CONTENT = 512 * 1024;

const manifest = setting.record(
  {
    name: setting.text({
      description: "What health and the logs call it.",
      required: true,
      maxLength: 63,
      check: (name) => !/^[a-z0-9][a-z0-9._-]*$/.test(name) && 'use lower-case letters, digits, ".", "_" and "-"',
    }),
    content: setting.text({
      description: "Kubernetes objects in YAML or JSON. Every user can read it.",
      maxLength: MAX_CONTENT,
    }),
    secret_content: setting.text({
      description: "In place of content, for what holds a Secret.",
      secret: true,
      maxLength: MAX_CONTENT,
    }),
  },
  {
    identity: ["name"],
    check: ({ content, secret_content }) => ({
      content: (content === undefined) === (secret_content === undefined) && "give either content or secret_content",
    }),
  },
);

const settings = defineSettings("kubernetes", {
  manifests: setting.list(manifest, {
    description:
      "Objects that the leader applies and keeps applied. It deletes one that is removed, unless that holds data.",
    maxItems: 64,
    check: (all) => new Set(all.map(({ name }) => name)).size < all.length && "two have the same name",
    admit: async (all) => (await (await import("./objects.ts")).readManifests(all)).faults,
  }),
});

export type ManifestSettings = ReturnType<typeof settings.read>;

export default settings;
