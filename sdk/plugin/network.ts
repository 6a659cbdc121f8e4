// cairn-os/plugin/network: addresses, endpoints, proxies, trusted CAs, and guards for changes of a node's network.
export type { GuardedTrial, NetworkGuard } from "../../init/network/guards.ts";
export {
  API_PORT,
  type Endpoint,
  formatEndpoint,
  isDnsName,
  isHost,
  parseEndpoint,
} from "../../lib/network/endpoint.ts";
export {
  ADDRESS_BITS,
  contains,
  familyOf,
  formatAddress,
  hasHostBits,
  type IpPrefix,
  isLinkLocal,
  isUnicast,
  parseAddress,
  parsePrefix,
} from "../../lib/network/ip-address.ts";
export { isExcepted, MAX_PROXY_EXCEPTIONS, proxyExceptionFault, proxyUrlFault } from "../../lib/network/proxy.ts";
export { caFault, certificatesIn, TRUSTED_CAS } from "../../lib/pki/trusted-cas.ts";
