import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { REQUIREMENTS } from "./requirements.mjs";

/** Debian leaves the sbin directories out of an ordinary user's PATH. */
export function hasProgram(name) {
  const directories = [...(process.env.PATH ?? "").split(":").filter(Boolean), "/usr/sbin", "/sbin"];
  return directories.some((directory) => existsSync(join(directory, name)));
}

/** Whether the host has Debian's package names: Debian, Ubuntu and their like. */
export function isDebianLike() {
  return existsSync("/etc/os-release") && /^ID(_LIKE)?=.*\bdebian\b/m.test(readFileSync("/etc/os-release", "utf8"));
}

export function findMissing(purposes) {
  return REQUIREMENTS.filter((requirement) =>
    requirement.purposes.some((purpose) => purposes.includes(purpose)),
  ).filter(({ programs = [], files }) => !programs.every(hasProgram) || (files && !files.some(existsSync)));
}

/** The one message that lists all that is missing and how to get it. */
export function describeMissing(missing, debianLike) {
  const lines = missing.map(({ debian, programs, files, advice }) => {
    const source = advice ?? (debianLike ? `the package ${debian}` : `the package that Debian calls ${debian}`);
    return `  ${programs?.join(", ") ?? files[0]}: ${source}`;
  });
  const packages = missing.flatMap(({ debian }) => debian ?? []);
  const steps = [];
  if (packages.length > 0) {
    steps.push(
      debianLike
        ? `Install the packages with: sudo apt-get install ${packages.join(" ")}`
        : "Install the packages with your distribution's package manager.",
    );
  }
  if (packages.length < missing.length) steps.push("Put downloaded programs in a directory on your PATH.");
  return ["This machine lacks what Cairn needs:", ...lines, ...steps, "Then run the command again."].join("\n");
}

/** Why Cairn's programs cannot run on this host at all, if they cannot. */
export function platformProblem() {
  if (process.platform === "linux" && process.arch === "x64") return undefined;
  return `Building and running Cairn needs Linux on x86-64; this is ${process.platform} on ${process.arch}.`;
}

export function requireHost(...purposes) {
  const problem = platformProblem();
  if (problem) throw new Error(problem);
  const missing = findMissing(purposes);
  if (missing.length > 0) throw new Error(describeMissing(missing, isDebianLike()));
}
