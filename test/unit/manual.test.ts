import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";
import { projectPath } from "../../image/project.ts";

const docs = readdirSync(projectPath("docs")).filter((name) => name.endsWith(".md"));
const pages = ["README.md", ...docs.map((name) => `docs/${name}`)];
const text = (page) => readFileSync(projectPath(page), "utf8");
const prose = (page) => text(page).replace(/^```.*?^```/gms, "");
const linksIn = (page) => [...prose(page).matchAll(/]\((?!https:)([^)]+)\)/g)].map(([, link]) => link);
const anchorOf = (heading) =>
  heading
    .toLowerCase()
    .replace(/[^\w -]/g, "")
    .replaceAll(" ", "-");
const anchorsIn = (page) => [...prose(page).matchAll(/^#+ (.*)$/gm)].map(([, heading]) => anchorOf(heading));

t.test("every link in the manual leads to a file, and to a heading in it", async (t) => {
  const isSound = (page, link) => {
    const [path, anchor] = link.split("#");
    const target = path ? join(dirname(page), path) : page;
    return existsSync(projectPath(target)) && (!anchor || anchorsIn(target).includes(anchor));
  };
  const broken = (page) => linksIn(page).flatMap((link) => (isSound(page, link) ? [] : `${page}: ${link}`));
  t.same(pages.flatMap(broken), []);
});

t.test("the manual's index lists every page", async (t) => {
  t.same(
    docs.filter((page) => !linksIn("docs/README.md").includes(page)),
    ["README.md"],
  );
});

/** The reference's section for each command, by its words. */
const commands = new Map(
  text("docs/cli.md")
    .split(/^#+ /m)
    .flatMap((section) => (section[0] === "`" ? [[/^`([a-z][a-z -]*[a-z])/.exec(section)[1], section]] : [])),
);
const codeIn = (markdown) => [...markdown.matchAll(/`([^`]+)`/g)].map(([, code]) => code.replace(/\s+/g, " "));
const talosColumn = (heading) =>
  text("docs/from-talos.md")
    .split(`## ${heading}\n`)[1]
    .split("\n## ")[0]
    .match(/^\|.*/gm)
    .slice(2)
    .flatMap((row) => codeIn(row.split("|")[2]));

function faultOf(given) {
  const [line] = given.split(" ... ");
  const command = [...commands.keys()].findLast((name) => `${line} `.startsWith(`${name} `));
  if (!command) return [...commands.keys()].some((name) => name.startsWith(`${line} `)) ? [] : line;
  const flags = line.split(" -- ")[0].match(/(?<= )--[a-z-]+/g) ?? [];
  const known = `${commands.get(command)} --context --timeout --help `;
  return flags.some((flag) => !new RegExp(`${flag}[^a-z-]`).test(known)) ? line : [];
}

t.test("every command that the manual gives exists, with its options", async (t) => {
  const linesIn = (page) => [
    ...codeIn(prose(page)),
    ...(text(page).match(/^```sh.*?^```/gms) ?? []).flatMap((block) => block.split("\n")),
  ];
  const given = pages
    .flatMap(linesIn)
    .flatMap((line) => /^(?:npx |sudo )?cairnctl ([a-z][^#|>&;]*)/.exec(line)?.[1].trim() ?? []);
  t.ok(given.length > 100);
  t.same([...given, ...talosColumn("Commands")].flatMap(faultOf), []);
});

t.test("every setting that Talos's users are sent to exists", async (t) => {
  const paths = talosColumn("Configuration");
  t.ok(paths.length > 20);
  t.same(
    paths.filter((path) => !text("docs/settings.md").includes(`| \`${path}\` |`)),
    [],
  );
});
