import { existsSync } from "node:fs";
import { rm, stat } from "node:fs/promises";
import { type Command, InvalidArgumentError, Option } from "commander";
import { accessEndMs, MAX_TTL_DAYS, USER_ROLES, type UserRole, userNameFault } from "../../lib/cluster/users.ts";
import { writeAtomically } from "../../lib/files/files.ts";
import { writeFailure } from "../../lib/files/user-file.ts";
import { fromMillis } from "../../lib/formats/protobuf.ts";
import { generateKeyPair } from "../../lib/pki/identity.ts";
import { Code, failedWith } from "../../lib/rpc/status.ts";
import { printable } from "../../lib/text/text.ts";
import { User, UsersRpc } from "../../proto/generated/index.ts";
import { MAX_ENDPOINTS, renderContext } from "../contexts/context-file.ts";
import { knownSpeakers } from "../contexts/speakers.ts";
import { parseDuration } from "../output/duration.ts";
import { formatTime, toJson } from "../output/messages.ts";
import { type OutputOptions, outputOption, show, subcommand, table } from "../output/output.ts";
import { refuseSharedOutput, STANDARD_STREAM } from "../output/standard-streams.ts";
import { confirm, explainingInterrupt, progress } from "../output/terminal.ts";
import { endpointsOf, forwardedEndpointsOf } from "../session/addresses.ts";
import { listNodes, nameOf } from "../session/nodes.ts";
import { connected, type Session } from "../session/session.ts";

const MAX_CONTEXT_NAME = 128;

interface AddFlags extends OutputOptions {
  ifNotExists?: boolean;
  role: UserRole;
  ttl?: number;
  out: string;
  yes?: boolean;
}

function parseName(text: string): string {
  const fault = userNameFault(text);
  if (fault) throw new InvalidArgumentError(`${fault}.`);
  return text;
}

/** Checks the file before the user is added, because the user's key is lost if the file cannot be written. */
async function checkWritable(path: string, yes: boolean | undefined): Promise<void> {
  if (existsSync(path)) {
    if (!(await stat(path)).isFile()) throw new Error(`${path} is not a file. Give --out the name of one.`);
    await confirm(`${path} exists. Replace it?`, yes);
  }
  const trial = `${path}.${process.pid}`;
  await writeAtomically(trial, "").catch((error) => {
    throw new Error(`Cannot write ${path}, so no user was added: ${writeFailure(error)}.`);
  });
  await rm(trial);
}

/** The user of this name whose access has not ended. Throws if it has another role, which `add` would not change. */
async function existingUser({ client }: Session, name: string, role: UserRole): Promise<User | undefined> {
  const { users } = await client.unary(UsersRpc.listUsers, {});
  const user = users.find((each) => each.name === name && accessEndMs(each) > Date.now());
  if (!user || user.role === role) return user;
  throw new Error(`The user ${name} exists as ${printable(user.role)}, not ${role}. Revoke it first.`);
}

async function add(session: Session, name: string, flags: AddFlags): Promise<void> {
  const { client, context } = session;
  const { role, ttl, out, yes, output, ifNotExists } = flags;
  const prints = out === STANDARD_STREAM;
  refuseSharedOutput(out, output);
  const existing = ifNotExists && (await existingUser(session, name, role));
  if (existing) {
    const text = `${name} already exists as ${role}, and keeps its key and its end. No context was written.`;
    return prints ? progress(text) : show(output, { ...toJson(User, existing), outcome: "existed" }, () => text);
  }
  if (!prints) await checkWritable(out, yes);
  const keys = generateKeyPair();
  const request = { name, role, publicKey: keys.publicKey, ttl: ttl === undefined ? undefined : fromMillis(ttl) };
  const lost = `If "cairnctl user list" shows ${name} without a file for it, the key is lost: run "cairnctl user revoke ${name}", and add the user again.`;
  const user = await explainingInterrupt(lost, async () => {
    const { user, certificate, caCertificate: named } = await client.unary(UsersRpc.addUser, request);
    const caCertificate = named.length > 0 ? named : context.credentials.caCertificate;
    const file = renderContext({
      name: `${name}@${context.name.split("@").at(-1)}`.slice(0, MAX_CONTEXT_NAME),
      endpoints: (await endpointsOf(context)).slice(0, MAX_ENDPOINTS),
      forwardedEndpoints: await forwardedEndpointsOf(context),
      credentials: { keys, certificate, caCertificate },
      controlPlane: (await knownSpeakers(context)).slice(0, MAX_ENDPOINTS),
    });
    if (prints) process.stdout.write(file);
    else await writeAtomically(out, file);
    return user;
  });
  const added = `Added ${name} as ${role}${user?.expires ? `, until ${formatTime(user.expires)}` : ""}.`;
  if (prints) progress(added);
  else show(output, { ...(user && toJson(User, user)), outcome: "added", path: out }, () => added);
  progress(
    `${prints ? "The output" : out} holds the user's key. Hand it over in private, for "cairnctl context import", and keep no copy.`,
  );
}

async function list({ client }: Session, { output }: OutputOptions): Promise<void> {
  const { users } = await client.unary(UsersRpc.listUsers, {});
  const rows = users.map((user) => {
    const { name, role, expires, addedBy } = user;
    const ended = accessEndMs(user) < Date.now();
    return [name, role, formatTime(expires) + (ended ? " (ended)" : ""), addedBy || "-"];
  });
  const json = users.map((user) => toJson(User, user));
  show(output, json, () => table([["NAME", "ROLE", "EXPIRES", "ADDED BY"], ...rows]));
}

async function revoke({ client }: Session, name: string, flags: OutputOptions & { ifExists?: boolean }): Promise<void> {
  const revoked = await client.unary(UsersRpc.revokeUser, { name }).catch((error) => {
    if (!flags.ifExists || !failedWith(error, Code.NOT_FOUND)) throw error;
  });
  if (!revoked) return show(flags.output, { name, outcome: "absent" }, () => `There is no user ${printable(name)}.`);
  const { unconfirmedNodeIds } = revoked;
  show(flags.output, { name, outcome: "revoked", unconfirmedNodeIds }, () => `Revoked ${name}.`);
  if (unconfirmedNodeIds.length === 0) return;
  const names = (await listNodes(client)).filter(({ id }) => unconfirmedNodeIds.includes(id)).map(nameOf);
  progress(`These nodes have not confirmed it, and learn of it once they are back in touch: ${names.join(", ")}`);
}

export function addUserCommands(program: Command): void {
  const user = subcommand(program, "user", "let people in, and shut them out", "cairnctl user list");

  subcommand(
    user,
    "add",
    "add a user, and write its context file",
    "cairnctl user add ada --role viewer --out ada.json",
  )
    .argument("<name>", "lower-case letters, digits and . _ @ -", parseName)
    .addOption(new Option("--role <role>", "what the user may do").choices(USER_ROLES).makeOptionMandatory())
    .option("--ttl <duration>", "how long the access lasts (default: until it is revoked)", (text) =>
      parseDuration(text, `${MAX_TTL_DAYS}d`),
    )
    .requiredOption("--out <file>", `where to write the context, which holds the user's key; "-" is standard output`)
    .option("-y, --yes", "replace that file without asking")
    .option("--if-not-exists", "succeed, and write nothing, if the user exists with this role")
    .addOption(outputOption())
    .action(connected(add));

  subcommand(user, "list", "show the users", "cairnctl user list").addOption(outputOption()).action(connected(list));

  subcommand(user, "revoke <name>", "shut a user out of every node at once", "cairnctl user revoke ada")
    .option("-y, --yes", "changes nothing: revoking is urgent, so it never asks")
    .option("--if-exists", "succeed if there is no such user")
    .addOption(outputOption())
    .action(connected(revoke));
}
