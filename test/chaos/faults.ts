import { readdir, readFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { LocalCluster } from "../../local/cluster.ts";
import { cairnctl } from "../harness/cairnctl.ts";
import { settingsFile } from "../harness/moves.ts";
import { resizeSmallDisk, takeFreeSpace } from "../harness/small-disk.ts";
import { CLAIM } from "./application.ts";
import type { Chooser } from "./random.ts";

/** The size of each machine's data disk, while it is not full. */
export const DISK_BYTES = 2 * 1024 ** 3;

type Heal = () => Promise<unknown>;

export interface Strike {
  local: LocalCluster;
  /** The machine to strike. No other fault is upon it. */
  victim: string;
  choose: Chooser;
  /** Applies a new cluster file, and never throws. */
  apply(): Promise<void>;
}

export interface Fault {
  strike(where: Strike): Promise<Heal>;
  /** Strikes every machine, so it comes alone. */
  everywhere?: boolean;
  /** For a fault that shows only after a while, as when a lease has run out. */
  leastMs?: number;
  /** Strikes only a cluster that runs Kubernetes and the application. */
  needsApplication?: boolean;
}

async function filter({ local, victim }: Strike, rules: { input?: string; output?: string }): Promise<Heal> {
  const chains = Object.entries(rules).map(
    ([hook, rule]) => `chain ${hook} { type filter hook ${hook} priority 0; ${rule}; }`,
  );
  // This is the node's own nft, because an older one crashes when it reads kube-proxy's sets.
  const nft = (command: string) => local.runInSandbox(victim, ["nft", command]);
  await nft(`table inet chaos { ${chains.join("; ")}; }`);
  return () => nft("delete table inet chaos");
}

async function otherAddresses({ local, victim }: Strike): Promise<string[]> {
  return (await local.machines()).filter(({ name }) => name !== victim).map(({ address }) => address);
}

async function childrenOf(parent: number): Promise<number[]> {
  const pids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name));
  const statuses = await Promise.all(pids.map((pid) => readFile(`/proc/${pid}/status`, "utf8").catch(() => "")));
  return pids
    .filter((_, index) => statuses[index].includes(`\nPPid:\t${parent}\n`))
    .map(Number)
    .sort((a, b) => a - b);
}

/** Signals a process of this run's own machines, which may have just ended by itself. */
function signal(pid: number, name: NodeJS.Signals): void {
  try {
    process.kill(pid, name);
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}

/** Goes on taking whatever the node frees, its reserve included. */
async function keepDiskFull({ local, victim }: Strike): Promise<Heal> {
  const machine = await local.machine(victim);
  await takeFreeSpace(machine);
  let healed = false;
  const taking = (async () => {
    while (!healed) await sleep(200).then(() => takeFreeSpace(machine));
  })();
  return async () => {
    healed = true;
    await taking;
    await resizeSmallDisk(machine, DISK_BYTES);
  };
}

const command = ({ local }: Strike, ...args: string[]) => cairnctl("--context", local.name, ...args);

/** Each machine has ten addresses of each kind to itself. */
function drawAddress({ victim, choose }: Strike, kind: "leased" | "static"): string {
  return `10.70.0.${100 + 20 * Number(victim.slice(1)) + (kind === "static" ? 10 : 0) + choose.below(10)}`;
}

/**
 * Has `node network set` move a running node, beside whatever else strikes it. The command may be refused or fail, since
 * only the cluster's recovery is judged.
 */
async function move(where: Strike, confirm: boolean): Promise<Heal> {
  const address = drawAddress(where, "static");
  const set = (path: string, ...flags: string[]) =>
    command(where, "node", "network", "set", where.victim, path, ...flags);
  const flags = confirm ? ["--revert-after", "20s"] : ["--revert-after", "5s", "--no-confirm"];
  const moving = set(await settingsFile(address), ...flags);
  return async () => {
    if ((await moving).code === 0 && confirm) await set(await settingsFile(), ...flags);
  };
}

/**
 * Cuts the victim's power some way into a command's work. The command may be refused or fail, and may wait for a machine
 * that another fault holds, so nothing waits for it. The next rest judges what has come of it.
 */
function interrupted(work: (where: Strike) => Promise<unknown>, withinMs = 4000): Fault {
  return {
    async strike(where) {
      const { local, victim, choose } = where;
      void work(where);
      await sleep(500 + choose.below(withinMs));
      await local.kill(victim);
      return () => local.start(victim);
    },
  };
}

const rotation = (keys: string[]) => (where: Strike) =>
  command(where, "cluster", "rotate", where.choose.among(keys), "--yes");

/** The volume is on one of the two workers, so one of the two commands is refused. */
const moveVolume = (where: Strike) =>
  Promise.all(["m4", "m5"].map((to) => command(where, "volume", "move", CLAIM, to)));

export const FAULTS: Record<string, Fault> = {
  "power cut": {
    strike: ({ local, victim }) => local.kill(victim).then(() => () => local.start(victim)),
  },
  "total power cut": {
    everywhere: true,
    async strike({ local, choose }) {
      const names = (await local.machines()).map(({ name }) => name);
      await local.kill(...names);
      return async () => {
        while (names.length > 0) await local.start(...names.splice(choose.below(names.length), 1));
      };
    },
  },
  freeze: {
    strike: ({ local, victim }) => local.pause(victim).then(() => () => local.resume(victim)),
  },
  "freeze of init beside a living etcd": {
    leastMs: 14_000,
    async strike({ local, victim }) {
      const { pid } = await local.machine(victim);
      signal(pid, "SIGSTOP");
      return async () => signal(pid, "SIGCONT");
    },
  },
  isolation: {
    strike: ({ local, victim }) => local.isolate(victim).then(() => () => local.heal(victim)),
  },
  "two-way partition that clients cross": {
    async strike(where) {
      const others = `{ ${(await otherAddresses(where)).join(", ")} }`;
      return filter(where, { input: `ip saddr ${others} drop`, output: `ip daddr ${others} drop` });
    },
  },
  "one-way partition": {
    async strike(where) {
      const others = (await otherAddresses(where)).slice(where.choose.below(3));
      return filter(where, { input: `ip saddr { ${others.join(", ")} } drop` });
    },
  },
  "packet loss": {
    strike: (where) =>
      filter(where, { input: `iifname != "lo" numgen random mod 100 < ${10 + where.choose.below(40)} drop` }),
  },
  "killed child": {
    async strike({ local, victim, choose }) {
      const { pid } = await local.machine(victim);
      const children = await childrenOf(pid);
      // The youngest is etcd, where there is one.
      const child = choose.below(3) > 0 ? children.at(-1) : children[choose.below(4)];
      if (child) signal(child, "SIGKILL");
      return async () => {};
    },
  },
  "full disk": { leastMs: 4000, strike: keepDiskFull },
  "reboot with a full disk": {
    leastMs: 4000,
    async strike(where) {
      await where.local.kill(where.victim);
      const heal = await keepDiskFull(where);
      await where.local.start(where.victim);
      return heal;
    },
  },
  "address change": {
    async strike(where) {
      const { local, victim } = where;
      await local.kill(victim);
      await local.setAddress(victim, drawAddress(where, "leased"));
      return () => local.start(victim);
    },
  },
  "move to a static address and back": { strike: (where) => move(where, true) },
  "move that nobody confirms": { leastMs: 6000, strike: (where) => move(where, false) },
  "move of every node at once": {
    everywhere: true,
    async strike(where) {
      const machines = await where.local.machines();
      const heals = await Promise.all(machines.map(({ name }) => move({ ...where, victim: name }, true)));
      return () => Promise.all(heals.map((heal) => heal()));
    },
  },
  "power cut in a rotation": interrupted(rotation(["ca", "etcd-ca", "owner"])),
  "power cut in a change of the firewall, the machine and admission": interrupted((where) =>
    command(
      where,
      "cluster",
      "configure",
      `firewall.default=${where.choose.among(["allow", "deny"])}`,
      `machine.sysctls={"net.core.somaxconn":"${4096 + where.choose.below(100)}"}`,
      `admission.mode=${where.choose.among(["manual", "attested"])}`,
    ),
  ),
  "power cut in an apply": interrupted(({ apply }) => apply(), 1500),
  "power cut in a move of a volume": { ...interrupted(moveVolume, 8000), needsApplication: true },
  "power cut in a rotation of Kubernetes' keys": {
    ...interrupted(rotation(["kubernetes-ca", "service-account-key", "secrets-key"])),
    needsApplication: true,
  },
  "reboot while the DHCP server is lost": {
    everywhere: true,
    async strike({ local, victim }) {
      await local.setDhcp({ enabled: false });
      await local.kill(victim);
      await local.start(victim);
      return () => local.setDhcp({ enabled: true });
    },
  },
};
