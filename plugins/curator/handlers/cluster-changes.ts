import { randomBytes } from "node:crypto";
import { type ControlPlaneHost, OWNER } from "cairn-os/plugin/control-plane";
import { ClusterRecord, ManagementRpc } from "cairn-os/plugin/messages";
import { claimProof, KEY_BYTES } from "cairn-os/plugin/pki";
import { Code, fromMillis, type Handlers, RpcError, refuseFaults, sameBytes, toMillis } from "cairn-os/plugin/rpc";
import { withDefaults, withoutPasswords } from "cairn-os/plugin/settings";
import { authorOf, type Term } from "../api.ts";
import { makeTicket } from "../nodes/tickets.ts";
import { mergeConfiguration, SETTING_PATH } from "./configuration-merge.ts";
import { provenKey } from "./enrolment.ts";
import { certifyUser, ownerOf } from "./users.ts";

const DAY_MS = 24 * 60 * 60 * 1000;
const YEAR_MS = 365 * DAY_MS;

const { claimCluster, getRegisterTicket, configureCluster } = ManagementRpc;
export const ClusterChangesRpc = { claimCluster, getRegisterTicket, configureCluster };

/** The Management calls that concern the cluster as a whole. */
export function clusterChangeHandlers(
  { state }: Term,
  host: Pick<ControlPlaneHost, "settings" | "settingFault" | "clock">,
): Handlers<typeof ClusterChangesRpc> {
  return {
    async claimCluster({ nonce, time }, call) {
      const { ownerPublicKey, claimSecret } = state.cluster;
      if (!sameBytes(provenKey(call), ownerPublicKey)) {
        throw new RpcError(Code.PERMISSION_DENIED, "the client certificate's key is not this cluster's owner key");
      }
      if (nonce.length < 16 || nonce.length > 64) refuseFaults([`nonce has ${nonce.length} bytes, not 16 to 64`]);
      if (time) host.clock.vouch(toMillis(time));
      await state.change({ actor: OWNER, requestId: call.requestId }, () => ({ event: { action: "cluster.claim" } }));
      const { certificate, caCertificate } = await certifyUser(state, ownerOf(state));
      return {
        caCertificate,
        certificate,
        proof: claimSecret.length > 0 ? claimProof(claimSecret, caCertificate, nonce) : undefined,
      };
    },

    async getRegisterTicket({ ttl, rotate }, call) {
      const ttlMs = ttl ? toMillis(ttl) : DAY_MS;
      if (ttlMs <= 0 || ttlMs > YEAR_MS) refuseFaults(["ttl must be more than nothing, and a year at most"]);
      await state.change(authorOf(call), () => {
        if (!rotate) return undefined;
        const cluster = ClusterRecord.create(state.cluster);
        cluster.ticketKey = randomBytes(KEY_BYTES);
        return { cluster, event: { action: "ticket.rotate" } };
      });
      const expiresMs = Date.now() + ttlMs;
      return { ticket: makeTicket(state.cluster.ticketKey, expiresMs), expires: fromMillis(expiresMs) };
    },

    async configureCluster(request, call) {
      let resultingConfig = state.configuration.get();
      await state.change(authorOf(call), () => {
        const { configuration, changedPaths } = mergeConfiguration(
          withDefaults(state.cluster.configuration),
          request,
          host.settings,
        );
        const settings = Object.entries(configuration.pluginSettings).filter(([key]) =>
          changedPaths.includes(SETTING_PATH + key),
        );
        refuseFaults(settings.flatMap(([key, value]) => host.settingFault(key, value) ?? []));
        resultingConfig = withoutPasswords(configuration);
        if (changedPaths.length === 0) return undefined;
        const cluster = ClusterRecord.create(state.cluster);
        cluster.configuration = configuration;
        return { cluster, event: { action: "cluster.configure", detail: changedPaths.join(", ") } };
      });
      return { resultingConfig };
    },
  };
}
