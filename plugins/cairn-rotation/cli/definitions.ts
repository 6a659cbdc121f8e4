import {
  type Command,
  commandGroup,
  connected,
  type OutputOptions,
  outputOption,
  parseDuration,
  subcommand,
} from "cairn-os/plugin/commands";
import type { RotateFlags } from "./rotate.ts";

const work = () => import("./rotate.ts");

const KEYS = {
  ca: "the CA of nodes and users, and the key of tickets",
  "etcd-ca": "the CA of etcd's members",
  "kubernetes-ca": "Kubernetes' two CAs",
  "service-account-key": "the key that signs the tokens of Kubernetes' service accounts",
  "secrets-key": "the key that encrypts Kubernetes' Secrets, and rewrite every Secret",
  owner: "the owner key, and every disk's recovery key",
  all: "every key in turn",
};

export function addRotationCommands(program: Command): void {
  const rotate = subcommand(
    commandGroup(program, "cluster"),
    "rotate",
    "replace the cluster's keys while it runs",
    "cairnctl cluster rotate all",
  );
  for (const [key, what] of Object.entries(KEYS)) {
    const command = subcommand(rotate, key, `replace ${what}`, `cairnctl cluster rotate ${key}`);
    if (/(ca|all)$/.test(key)) {
      command.option("--lifetime <duration>", "have new CAs expire after 30d or more (default: never)", (text) =>
        parseDuration(text, "36500d"),
      );
    }
    if (["owner", "all"].includes(key)) {
      command.option("--owner <file>", "the file that gets the new owner key (default: the usual owner.json)");
    }
    command
      .option("--skip-away", "go on without the nodes that are away; they follow when they return")
      .option("-y, --yes", "go ahead without asking")
      .addOption(outputOption())
      .action(connected(async (session, flags: RotateFlags) => (await work()).rotate(session, key, flags)));
  }

  subcommand(rotate, "status", "show each key, and a rotation under way", "cairnctl cluster rotate status")
    .addOption(outputOption())
    .action(connected(async (session, flags: OutputOptions) => (await work()).status(session, flags)));

  subcommand(
    rotate,
    "wiped <node>",
    "end the warning about a former control-plane node whose disk you have wiped",
    "cairnctl cluster rotate wiped m3",
  )
    .addOption(outputOption())
    .action(
      connected(async (session, node: string, flags: OutputOptions) => (await work()).wiped(session, node, flags)),
    );
}
