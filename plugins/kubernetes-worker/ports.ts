export const PROXY_HEALTH_PORT = 10256;
export const PROXY_METRICS_PORT = 10249;
/** Kubernetes' default range. */
export const NODE_PORTS = { port: 30_000, lastPort: 32_767 } as const;
