import { networkFaults } from "../../lib/parameters/network-checks.ts";
import { toMillis } from "../../lib/protobuf.ts";
import { Code, RpcError, refuseFaults } from "../../lib/rpc/status.ts";
import { Network, type NodeNetworkRpc } from "../../proto/generated/index.ts";
import type { NodeStateStore } from "../membership/node-state.ts";
import type { NetworkTrials, StoredSettings } from "../network/trial.ts";
import type { Handlers } from "./call.ts";

const TRIAL_MS = { least: 5000, usual: 60_000, most: 3_600_000 };

/** The network settings among the node's stored parameters. */
export function settingsIn(store: NodeStateStore): StoredSettings {
  return {
    get: () => store.current.get().parameters?.network ?? Network.create(),
    set: (network) =>
      store.update(({ parameters }) => {
        if (!parameters) throw new Error("the node's stored state has no parameters");
        parameters.network = network;
      }),
  };
}

export function networkService(trials: NetworkTrials): Handlers<typeof NodeNetworkRpc> {
  return {
    getNetwork: () => trials.state(),
    tryNetwork({ network, revertAfter }, { requestId }) {
      if (!network) throw new RpcError(Code.INVALID_ARGUMENT, "network: missing; an empty one means DHCP on all links");
      const ms = revertAfter ? toMillis(revertAfter) : TRIAL_MS.usual;
      refuseFaults([
        ...networkFaults(network).map(({ field, cause }) => `${field}: ${cause}`),
        ...(ms < TRIAL_MS.least || ms > TRIAL_MS.most ? ["revert_after: it must be from 5 s to 1 h"] : []),
      ]);
      trials.begin(requestId, network, ms);
      return trials.state();
    },
    async confirmNetwork({ trialId }, { connectedAt }) {
      await trials.confirm(trialId, connectedAt);
      return trials.state();
    },
    async revertNetwork({ trialId }) {
      await trials.revert(trialId, "an operator asked for that");
      return trials.state();
    },
  };
}
