// Bundles init into dist/init and the CLI into dist/cli/. `node esbuild.config.mjs [init|cli|exports]...` builds those named.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { mkdir, readdir, readFile, rename, rm, stat, utimes, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const project = dirname(fileURLToPath(import.meta.url));
const require = createRequire(import.meta.url);

/** etcd3 reads its schema from a .proto file at run time. This gives it a quicker loader with the schema built in. */
const inlineEtcdSchema = {
  name: "inline-etcd-schema",
  setup(bundler) {
    bundler.onResolve({ filter: /^@grpc\/proto-loader$/ }, ({ importer }) =>
      importer.includes("/node_modules/etcd3/") ? { path: "loader", namespace: "etcd-schema" } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: "etcd-schema" }, () => {
      const { Root } = require("protobufjs");
      const schema = new Root().loadSync(require.resolve("etcd3/proto/rpc.proto"), { keepCase: true });
      const contents = `
        import { servicesOf } from "./plugins/consensus/etcd/services.ts";
        const schema = ${JSON.stringify(JSON.stringify(schema.toJSON()))};
        export const loadSync = (_path, options) => servicesOf(JSON.parse(schema), "etcdserverpb", options);`;
      return { contents, resolveDir: project };
    });
  },
};

/** Drops the project's files of which nothing is used, however they are re-exported, so that a child stays small. */
const usedFilesOnly = {
  name: "used-files-only",
  setup(bundler) {
    bundler.onResolve({ filter: /^\..*\.ts$/ }, ({ path, resolveDir }) => ({
      path: join(resolveDir, path),
      sideEffects: false,
    }));
  },
};

/** Makes `import text from "./main.ts?program"` give that program as one file, for a child process on a node to run. */
export const childPrograms = {
  name: "child-programs",
  setup(bundler) {
    bundler.onLoad({ filter: /\.ts$/ }, async ({ path, suffix }) => {
      if (suffix !== "?program") return undefined;
      const plugins = [...shared.plugins, usedFilesOnly];
      const { outputFiles } = await build({ ...shared, plugins, entryPoints: [path], format: "cjs", target: "node24" });
      return { contents: outputFiles[0].text, loader: "text" };
    });
  },
};

/** Gives every plugin this package's own plugin API, whichever copy of the package its directory has. */
export const ownPluginApi = {
  name: "own-plugin-api",
  setup(bundler) {
    bundler.onResolve({ filter: /^cairn-os\/plugin(\/[a-z-]+)?$/ }, ({ path }) => {
      const file = join(project, "sdk", `${path.slice("cairn-os/".length)}.ts`);
      return existsSync(file) ? { path: file } : { errors: [{ text: `This version of Cairn has no ${path}` }] };
    });
  },
};

const readJson = (...path) => JSON.parse(readFileSync(join(project, ...path), "utf8"));

/**
 * Makes the module that plugins/built-in-plugins.d.ts describes. `parts` are the keys of the manifests whose files the
 * program loads, so that init has no commands and cairnctl no code of a node's.
 */
export const builtInPlugins = (parts = ["entry", "settings", "commands"], leftOut = []) => ({
  name: "built-in-plugins",
  setup(bundler) {
    bundler.onResolve({ filter: /^cairn:built-in-plugins$/ }, () => ({ path: "list", namespace: "built-in-plugins" }));
    bundler.onLoad({ filter: /./, namespace: "built-in-plugins" }, () => {
      const names = readJson("plugins/list.json").filter((name) => !leftOut.includes(name));
      const entries = names.map((name) => {
        const { forwardedPorts = [], ...files } = readJson("plugins", name, "package.json").cairn;
        const loaders = parts.flatMap((part) =>
          files[part] ? `${part}: () => import("./${name}/${files[part]}")` : [],
        );
        return `{ name: "${name}", forwardedPorts: [${forwardedPorts}], ${loaders} }`;
      });
      const absent = leftOut.map((name) => [name, readJson("plugins", name, "package.json").cairn.services ?? []]);
      const contents = `export const BUILT_IN = [${entries}], LEFT_OUT = ${JSON.stringify(absent)};`;
      return { contents, resolveDir: join(project, "plugins") };
    });
  },
});

/** Throws if a file that stays imports one of a plugin that is left out. */
function refuseImportsOf(leftOut, { inputs }) {
  const pluginOf = (path) => /^plugins\/([^/]+)\//.exec(path)?.[1];
  for (const [path, { imports }] of Object.entries(inputs)) {
    if (leftOut.includes(pluginOf(path))) continue;
    const needed = imports.map((each) => pluginOf(each.path)).find((name) => leftOut.includes(name));
    if (needed) throw new Error(`${needed} cannot be left out, because ${pluginOf(path) ?? path} needs it.`);
  }
}

const shared = {
  absWorkingDir: project,
  bundle: true,
  platform: "node",
  write: false,
  logLevel: "silent",
  plugins: [inlineEtcdSchema, childPrograms, ownPluginApi],
  // An alias is resolved from the project, so every library gets the one top-level copy.
  alias: { protobufjs: "protobufjs" },
  // Names stay, for readable stack traces.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
  legalComments: "eof",
};

const forHost = {
  plugins: [...shared.plugins, builtInPlugins([])],
  format: "esm",
  target: "node20",
  external: ["esbuild", "@bufbuild/buf", "koffi"],
  banner: {
    js: 'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url), __dirname = ".";',
  },
};

/** Replaces a file in one step, since another process may be starting it. */
async function publish(path, contents, mode) {
  const present = await readFile(path).catch(() => undefined);
  if (present?.equals(contents)) return utimes(path, new Date(), new Date());
  await mkdir(dirname(path), { recursive: true });
  const temporary = `${path}.${process.pid}.tmp`;
  await writeFile(temporary, contents, { mode });
  await rename(temporary, path);
}

async function modificationTimes(directory, wanted) {
  const names = (await readdir(directory, { recursive: true }).catch(() => [])).filter(wanted);
  const time = (name) => stat(join(directory, name)).catch(() => ({ mtimeMs: 0 }));
  return (await Promise.all(names.map(time))).map(({ mtimeMs }) => mtimeMs);
}

/** Generates the code for proto/ unless it is newer than its sources. */
export async function generateProtos() {
  const isSource = (name) => /\.proto$|^[a-z-]+\.mjs$/.test(name);
  const sources = (
    await Promise.all(["proto", "plugins", "examples"].map((at) => modificationTimes(join(project, at), isSource)))
  ).flat();
  const outputs = await modificationTimes(join(project, "proto/generated"), () => true);
  if (Math.max(0, ...outputs) > Math.max(...sources)) return;
  await generateExamples();
  execFileSync(process.execPath, [join(project, "proto/generate.mjs")], { cwd: project, stdio: ["ignore", 2, 2] });
}

/** The examples are type-checked with the project, so their generated code must be there. */
async function generateExamples() {
  const entries = await readdir(join(project, "examples"), { withFileTypes: true });
  for (const { name } of entries.filter((entry) => entry.isDirectory())) {
    await generatePluginCode(join(project, "examples", name), (path) => readFile(path, "utf8"));
  }
}

/** These subpaths would put all of cairnctl into PID 1. */
const withoutCommands = {
  name: "without-commands",
  setup(bundler) {
    bundler.onResolve({ filter: /^cairn-os\/plugin\/(commands|contexts)$/ }, ({ path }) => ({
      errors: [{ text: `${path} is for a plugin's commands, and cannot be used by what runs on a node` }],
    }));
  },
};

/** Fills init/node/outside-plugins.ts with the plugins at these paths. */
const outsidePlugins = (entries) => ({
  name: "outside-plugins",
  setup(bundler) {
    bundler.onLoad({ filter: /\/init\/node\/outside-plugins\.ts$/ }, () => {
      const loaders = entries.map((entry) => `() => import(${JSON.stringify(entry)})`);
      return { contents: `export const OUTSIDE_PLUGINS = [${loaders}];`, resolveDir: project };
    });
  },
});

/** Makes one executable file for the image's Node. It is CommonJS, which starts sooner and takes a code cache. */
export async function bundleInit({
  entry = "init/main.ts",
  outfile = join(project, "dist/init"),
  plugins = [],
  leftOut = [],
} = {}) {
  const { outputFiles, metafile } = await build({
    ...shared,
    plugins: [
      withoutCommands,
      ...shared.plugins,
      builtInPlugins(["entry", "settings"], leftOut),
      outsidePlugins(plugins),
    ],
    metafile: leftOut.length > 0,
    entryPoints: [entry],
    outfile,
    format: "cjs",
    target: "node24",
    supported: { "dynamic-import": false },
    external: ["*.node"],
    define: { "import.meta.url": '"file:///init"', "import.meta.dirname": '"/"' },
    banner: { js: "#!/usr/bin/node --snapshot-blob=/usr/lib/cairn/node.snapshot" },
  });
  if (metafile) refuseImportsOf(leftOut, metafile);
  await publish(outfile, outputFiles[0].contents, 0o755);
  return outfile;
}

/** The CLI is one function for cli/launcher.ts to call. A module behind an import() runs only when it is asked for. */
export async function bundleCli() {
  const publishOne = async (entry, name, options, finish = (text) => text) => {
    const outfile = join(project, "dist/cli", name);
    const { outputFiles } = await build({ ...shared, ...forHost, entryPoints: [entry], outfile, ...options });
    await publish(outfile, Buffer.from(finish(outputFiles[0].text)));
  };
  const asFunction = {
    plugins: [...shared.plugins, builtInPlugins(["settings", "commands"])],
    format: "cjs",
    supported: { "dynamic-import": false },
    define: { "import.meta.url": "bundleUrl", __dirname: '"."' },
    banner: { js: '(function (require, bundleUrl) { "use strict";' },
  };
  const withDigest = (text) => `${text}})\n//${createHash("sha256").update(text).digest("hex")}`;
  await Promise.all([
    publishOne("cli/main.ts", "main.cjs", asFunction, withDigest),
    publishOne("cli/launcher.ts", "launcher.cjs", { format: "cjs", banner: {} }),
    publishOne("local/daemon/daemon.ts", "daemon.mjs"),
  ]);
}

/** These parts of the plugin API hold cairnctl's own classes, or are not for commands. It supplies or refuses them. */
const suppliedByCairnctl = {
  name: "supplied-by-cairnctl",
  setup(bundler) {
    bundler.onResolve({ filter: /^cairn-os\/plugin(\/(commands|contexts|rpc|testing))?$/ }, () => ({ external: true }));
  },
};

/** An outside plugin's commands, as CommonJS text. The cairnctl that loads it supplies the plugin API. */
export async function bundleCommands(entry) {
  const options = { plugins: [suppliedByCairnctl, ownPluginApi], supported: { "dynamic-import": false } };
  const { outputFiles } = await build({ ...shared, ...options, entryPoints: [entry], format: "cjs", target: "node20" });
  return outputFiles[0].text;
}

export const generatePluginCode = async (...args) =>
  (await import("./proto/plugin-code.mjs")).generatePluginCode(...args);

/** What the package exports to plugins, their tests and scripts. */
export async function bundleExports() {
  const outdir = join(project, "dist/exports");
  const entryPoints = ["sdk/plugin.ts", "sdk/plugin/*.ts", "sdk/client.ts"];
  const { outputFiles } = await build({
    ...shared,
    ...forHost,
    entryPoints,
    outdir,
    splitting: true,
    outExtension: { ".js": ".mjs" },
  });
  await rm(outdir, { recursive: true, force: true });
  for (const file of outputFiles) await publish(file.path, file.contents);
}

export async function bundle(targets = ["init", "cli"]) {
  const bundlers = { init: bundleInit, cli: bundleCli, exports: bundleExports };
  const unknown = targets.find((target) => !Object.hasOwn(bundlers, target));
  if (unknown) throw new Error(`There is no target "${unknown}": name init, cli or exports.`);
  await generateProtos();
  const results = await Promise.allSettled(targets.map((target) => bundlers[target]()));
  const failures = results.filter(({ status }) => status === "rejected").map(({ reason }) => reason.message);
  if (failures.length > 0) throw new Error(failures.join("\n"));
}

if (process.argv[1] && basename(process.argv[1]) === "esbuild.config.mjs") {
  await bundle(process.argv.length > 2 ? process.argv.slice(2) : undefined).catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
}
