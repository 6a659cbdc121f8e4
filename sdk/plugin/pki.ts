// cairn-os/plugin/pki: keys, certificates and signed statements.

export { argumentsSignaturePath } from "../../lib/formats/disk-setup.ts";
export {
  type Authority,
  createAuthority,
  issue,
  nodeProfile,
  type Profile,
  revocationList,
  type SigningKeys,
  userProfile,
} from "../../lib/pki/authority.ts";
export { argumentsPcrOf } from "../../lib/pki/boot-policy.ts";
export {
  type Credentials,
  claimProof,
  fingerprint,
  isSignedBy,
  type Principal,
  publicKeyOf,
  toPem,
} from "../../lib/pki/certificates.ts";
export {
  generateKeyPair,
  isNodeId,
  isSoundPublicKey,
  KEY_BYTES,
  type KeyPair,
  keyPairFromSeed,
  nodeIdFor,
  privateKeyPem,
  rawPublicKey,
} from "../../lib/pki/identity.ts";
export { areRelated, isOrSucceeds, isSignedInLineage, lineageAfter, originOf } from "../../lib/pki/lineage.ts";
export { CA_KEY, OWNER_KEY } from "../../lib/pki/rotated-keys.ts";
export { signStatement } from "../../lib/rpc/statement.ts";
export { expiryMs, isDue, lookEveryMs, nodeLifetimeMs, userLifetimeMs } from "../../lib/settings/lifetimes.ts";
