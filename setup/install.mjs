// Gets a fresh checkout ready: `node setup/install.mjs start|test`. It imports nothing from node_modules.
import { spawnSync } from "node:child_process";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { findMissing, hasProgram, isDebianLike, platformProblem, requireHost } from "./check.mjs";
import { stalePackages } from "./npm-packages.mjs";
import { TEST_TOOLS, testTool, toolsDirectory } from "./test-tools.mjs";

const project = fileURLToPath(new URL("..", import.meta.url));
const START = ["image", "write", "qemu", "sandbox"];
const PURPOSES = new Map([
  ["start", START],
  ["test", [...START, "test"]],
]);

/** Runs a command in view of the user, on standard error, and says whether it succeeded. */
function succeeds([program, ...args], env = {}) {
  return spawnSync(program, args, { cwd: project, stdio: [0, 2, 2], env: { ...process.env, ...env } }).status === 0;
}

/** Does its best. What is still missing afterwards is reported all together. */
function installDebianPackages(purposes) {
  const packages = findMissing(purposes).flatMap(({ debian }) => debian ?? []);
  const sudo = process.getuid() === 0 ? [] : ["sudo"];
  if (packages.length === 0 || !isDebianLike() || !sudo.every(hasProgram)) return;
  console.error(`Installing Debian packages${sudo.length > 0 ? " through sudo" : ""}: ${packages.join(" ")}`);
  if (sudo.length > 0 && !succeeds(["sudo", "true"])) return;
  const apt = [...sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"];
  // One unreachable source fails the update although the others were read, so the installation decides.
  if (!succeeds([...apt, "update"])) console.error("Some package sources could not be read; trying with the others.");
  succeeds([...apt, "install", "--yes", "--no-install-recommends", "--no-remove", ...packages]);
}

function installNpmPackages() {
  const stale = stalePackages(project);
  if (stale.length === 0) return;
  console.error(`Installing npm packages (${stale.length} missing or out of date)`);
  if (!succeeds(["npm", "install", "--no-save", "--include=dev", "--no-audit", "--no-fund"])) {
    throw new Error("npm could not install the packages. Mend what it reports above and run the command again.");
  }
}

function installFromConda(spec, prefix) {
  const where = ["--root-prefix", join(toolsDirectory(), "micromamba"), "--prefix", prefix];
  const what = ["--override-channels", "--channel", "conda-forge", spec];
  return succeeds(["micromamba", "create", "--yes", "--quiet", ...where, ...what], { MAMBA_REGISTER_ENVS: "false" });
}

function unpackFromDebian(name, prefix) {
  const script = `mkdir -p "$1" && cd "$1" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$0" &&
    dpkg-deb --extract ./*.deb . && rm ./*.deb && { [ -d bin ] || ln -s usr/bin bin; }`;
  const unpack = () => succeeds(["sh", "-c", script, name, prefix]);
  if (unpack()) return true;
  // The host's package lists are missing or out of date.
  succeeds([...(process.getuid() === 0 ? [] : ["sudo"]), "apt-get", "-qq", "update"]);
  return unpack();
}

function installTestTools() {
  for (const [name, { conda, debian }] of Object.entries(TEST_TOOLS)) {
    if (existsSync(testTool(name))) continue;
    const prefix = join(toolsDirectory(), name);
    console.error(`Installing ${name} from ${conda ? "conda-forge" : "Debian"} into ${prefix}`);
    rmSync(prefix, { recursive: true, force: true });
    if (!(conda ? installFromConda(conda, prefix) : unpackFromDebian(debian, prefix))) {
      throw new Error(`${name} could not be installed. Mend what is reported above and run the command again.`);
    }
  }
}

function install(purposes) {
  const problem = platformProblem();
  if (problem) throw new Error(problem);
  const [major, minor] = process.versions.node.split(".").map(Number);
  if (major < 20 || (major === 20 && minor < 12)) {
    throw new Error(`Cairn needs Node 20.12 or later; this is ${process.versions.node}.`);
  }
  installDebianPackages(purposes);
  requireHost(...purposes);
  installNpmPackages();
  if (purposes.includes("test")) installTestTools();
  if (!succeeds([process.execPath, "esbuild.config.mjs"])) throw new Error("Cairn's own code did not build.");
}

const purposes = PURPOSES.get(process.argv[2]);
try {
  if (!purposes) throw new Error("Usage: node setup/install.mjs start|test");
  install(purposes);
} catch (error) {
  console.error(error.message);
  process.exitCode = purposes ? 1 : 2;
}
