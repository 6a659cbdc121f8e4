// A locked worker: init's own keyring and unlocking on a disk in a file. It runs in the fabric, because a statement
// gives it the control plane's addresses there.

import { unlockThroughCluster } from "../../init/membership/unlocking.ts";
import { LogTree } from "../../init/runtime/log-tree.ts";
import { Supervisor } from "../../init/runtime/supervisor.ts";
import { Value } from "../../init/runtime/value.ts";
import { Keyring } from "../../init/storage/encryption/keyring.ts";
import { GATEWAY } from "../../local/record/address-plan.ts";
import { ClusterView } from "../../proto/generated/index.ts";
import { LuksFile } from "./luks-file.ts";
import { obey } from "./orders.ts";
import { SoftwareTpm } from "./software-tpm.ts";

const supervisor = new Supervisor({ logs: new LogTree() });
const machine = { keyring: undefined, unlocking: undefined, tries: 0 };

obey({
  /** Boots the disk, and has it ask the cluster at the addresses in its header. */
  async boot(device: string) {
    await machine.unlocking?.stop();
    const luks = new LuksFile(device);
    const keyring = new Keyring(luks, new SoftwareTpm(), await luks.header());
    await keyring.unseal(supervisor.root);
    const view = ClusterView.create({ directory: keyring.node.directory, seeds: keyring.node.seeds });
    const network = new Value({ externalAddress: GATEWAY });
    const unlock = (scope) =>
      unlockThroughCluster(scope, { keyring, prover: undefined }, view, network, () => machine.tries++);
    Object.assign(machine, { keyring, tries: 0, unlocking: supervisor.root.run("unlock", unlock) });
  },
  look: () => ({
    opened: machine.keyring.opened.get(),
    keySlots: machine.keyring.security().keySlots,
    tries: machine.tries,
    problems: supervisor.problems().join(),
  }),
});
