import { X509Certificate } from "node:crypto";
import { linked, nextChange, Value } from "cairn-os/plugin";
import {
  ADMIN,
  accessEndMs,
  isUserRole,
  MAX_TTL_DAYS,
  OWNER,
  USER_ROLES,
  userNameFault,
} from "cairn-os/plugin/control-plane";
import {
  type AddUserRequest,
  Health,
  type RenewCertificateResponse,
  User,
  type UsersRpc,
} from "cairn-os/plugin/messages";
import {
  expiryMs,
  isSignedInLineage,
  isSoundPublicKey,
  issue,
  publicKeyOf,
  userLifetimeMs,
  userProfile,
} from "cairn-os/plugin/pki";
import { Code, fromMillis, type Handlers, RpcError, refuseFaults, sameBytes, toMillis } from "cairn-os/plugin/rpc";
import { excerpt } from "cairn-os/plugin/text";
import { authorOf, type ClusterState, withAccess } from "../api.ts";
import type { LeaderTerm } from "../leadership/term.ts";
import { MAX_USERS } from "../state/access-list.ts";
import { isUp } from "../state/records.ts";

const MAX_TTL_MS = MAX_TTL_DAYS * 86_400_000;
const CONFIRMATION_MS = 3000;

export function ownerOf({ cluster }: ClusterState): User {
  return User.create({ name: OWNER, role: ADMIN, publicKey: cluster.ownerPublicKey });
}

export async function certifyUser(state: ClusterState, user: User): Promise<RenewCertificateResponse> {
  const { authority } = state;
  const expires = new Date(Math.min(Date.now() + userLifetimeMs(state.configuration.get()), accessEndMs(user)));
  const certificate = await issue(authority, user.publicKey, userProfile(user.name, user.role, expires));
  return { certificate, caCertificate: authority.certificate };
}

/** Whether a certificate for this key would still be good, but for a rotation. */
function wasValid(der: Uint8Array, publicKey: Uint8Array, ca: Uint8Array): boolean {
  try {
    const certificate = new X509Certificate(der);
    const isForKey = sameBytes(publicKeyOf(certificate) ?? new Uint8Array(), publicKey);
    return isForKey && expiryMs(der) > Date.now() && isSignedInLineage(certificate, ca);
  } catch {
    return false;
  }
}

function requestFaults({ name, role, publicKey, ttl }: AddUserRequest): string[] {
  return [
    userNameFault(name),
    !isUserRole(role) && `there is no role "${excerpt(role)}"; the roles are ${USER_ROLES.join(", ")}`,
    !isSoundPublicKey(publicKey) && "public_key is not a sound Ed25519 key",
    ttl && (toMillis(ttl) < 1000 || toMillis(ttl) > MAX_TTL_MS) && `ttl must be from a second to ${MAX_TTL_DAYS} days`,
  ].filter((fault) => typeof fault === "string");
}

/** Gives the nodes a moment to store the present access list, and returns those that have not. */
async function spread({ state, presence }: LeaderTerm, signal: AbortSignal): Promise<string[]> {
  const { revision } = state.access.get();
  const isBehind = (id: string): boolean => (presence.latest(id)?.report?.accessRevision ?? 0) < revision;
  const members = [...state.records.values()].filter(isUp).map(({ node }) => node);
  const awaited = new Set(
    members
      .filter((node) => isBehind(node.id) && presence.healthOf(node) !== Health.HEARTBEAT_TIMEOUT)
      .map(({ id }) => id),
  );
  const done = new Value(awaited.size === 0);
  const waiting = linked(signal);
  presence.feed.subscribe(waiting.signal, "", (id) => {
    if (!isBehind(id)) awaited.delete(id);
    done.set(awaited.size === 0);
  });
  if (!done.get()) await nextChange(signal, [done], CONFIRMATION_MS);
  waiting.abort();
  return members.map(({ id }) => id).filter(isBehind);
}

export function userHandlers(term: LeaderTerm): Handlers<typeof UsersRpc> {
  const { state } = term;
  const everyone = (): User[] => [ownerOf(state), ...state.access.get().users];
  const named = (name: string): User => {
    const user = everyone().find((each) => each.name === name);
    if (!user) throw new RpcError(Code.NOT_FOUND, `there is no user ${excerpt(name)}`);
    return user;
  };
  const withUsers = (users: User[]) =>
    withAccess(state.cluster, (access) => {
      access.users = users.filter(({ name }) => name !== OWNER).sort((a, b) => (a.name < b.name ? -1 : 1));
    });

  return {
    async addUser(request, call) {
      refuseFaults(requestFaults(request));
      const { name, role, publicKey, ttl } = request;
      const author = authorOf(call);
      const isSame = (user: User): boolean => user.role === role && sameBytes(user.publicKey, publicKey);
      await state.change(author, () => {
        const others = everyone().filter((user) => user.name !== name || accessEndMs(user) > Date.now());
        const rival = others.find((user) => user.name === name || sameBytes(user.publicKey, publicKey));
        if (rival?.name === name && isSame(rival) && !rival.expires && !ttl) return undefined;
        if (rival) {
          const cause = rival.name === name ? `the user ${name} exists; revoke it first` : `${rival.name} has this key`;
          throw new RpcError(Code.ALREADY_EXISTS, cause);
        }
        if (others.length > MAX_USERS) {
          throw new RpcError(Code.RESOURCE_EXHAUSTED, `a cluster has at most ${MAX_USERS} users; revoke some`);
        }
        const expires = ttl ? fromMillis(Math.ceil((Date.now() + toMillis(ttl)) / 1000) * 1000) : undefined;
        const user = User.create({ name, role, publicKey, expires, addedBy: author.actor });
        return { cluster: withUsers([...others, user]), event: { action: "user.add", detail: `${name} ${role}` } };
      });
      const user = named(name);
      if (!isSame(user)) throw new RpcError(Code.ALREADY_EXISTS, `the user ${name} has been added anew meanwhile`);
      const [certified] = await Promise.all([certifyUser(state, user), spread(term, call.signal)]);
      return { user, ...certified };
    },

    async listUsers() {
      await state.confirm();
      return { users: everyone() };
    },

    async revokeUser({ name }, call) {
      if (name === OWNER) {
        throw new RpcError(
          Code.FAILED_PRECONDITION,
          'the owner cannot be revoked: its key can always claim the cluster. "cairnctl cluster rotate owner" replaces it',
        );
      }
      await state.change(authorOf(call), () => {
        const revoked = named(name);
        const cluster = withUsers(everyone().filter((user) => user !== revoked));
        return { cluster, event: { action: "user.revoke", detail: name } };
      });
      return { unconfirmedNodeIds: await spread(term, call.signal) };
    },

    async renewCertificate(_, call) {
      await state.confirm();
      return certifyUser(state, named(authorOf(call).actor));
    },

    async replaceCertificate({ certificate }, { caller: { publicKey } }) {
      await state.confirm();
      const user = publicKey && everyone().find((each) => sameBytes(each.publicKey, publicKey));
      if (user && accessEndMs(user) > Date.now() && wasValid(certificate, publicKey, state.authority.certificate)) {
        return certifyUser(state, user);
      }
      const cause = "the cluster's CA has been replaced, and this certificate has expired or its key is not a user's";
      throw new RpcError(Code.UNAUTHENTICATED, cause);
    },
  };
}
