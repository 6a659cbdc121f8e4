// Decides which address each Service should have. It is a pure function.
import { familyOf, parseAddress } from "cairn-os/plugin/network";
import { excerpt } from "cairn-os/plugin/text";
import { type Pool, poolFinder, rangesOf, usualAddresses } from "./pools.ts";
import { assignedAddresses, CLASS, conditionOf, nameOf, type Service } from "./services.ts";

export interface Outcome {
  /** Undefined leaves the Service pending. */
  readonly address?: string;
  readonly reason: string;
  readonly message: string;
}

export interface Situation {
  readonly services: readonly Service[];
  readonly pools: readonly Pool[];
  /** What else has an address, such as a node, in words. */
  otherUse(address: string): string | undefined;
}

const pending = (reason: string, message: string): Outcome => ({ reason, message });

const assigned = (address: string, { name }: Pool): Outcome => ({
  address,
  reason: "AddressAssigned",
  message: `Assigned ${address} from the pool ${name}`,
});

/**
 * A Service without a class is left alone if another load balancer has given it an address. Without pools it is left
 * alone in any case, unless an address of Cairn's must be taken back.
 */
function isOurs(service: Service, pools: readonly Pool[]): boolean {
  if (service.class !== undefined) return service.class === CLASS;
  if (assignedAddresses(service).length > 0) return true;
  return service.ingress.length === 0 && (pools.length > 0 || conditionOf(service) !== undefined);
}

const byAge = (a: Service, b: Service): number =>
  `${a.metadata.creationTimestamp} ${nameOf(a)}`.localeCompare(`${b.metadata.creationTimestamp} ${nameOf(b)}`, "en");

export const familiesOf = ({ families = [4] }: Service): readonly (4 | 6)[] => families;

/** A request that is of none of the Service's families counts for the first, which then says what is wrong with it. */
function requestIn(service: Service, family: 4 | 6): string | undefined {
  const families = familiesOf(service);
  const all = service.requestedAddress?.split(",").map((text) => parseAddress(text.trim())?.text ?? text) ?? [];
  const stray = family === families[0] ? all.find((each) => !families.includes(familyOf(each))) : undefined;
  return stray ?? all.find((each) => familyOf(each) === family);
}

/**
 * The addresses of one family. A Service keeps the address that it has. Then requested addresses are given out, and
 * then the rest, oldest first.
 */
export function allocate({ services, pools, otherUse }: Situation, family: 4 | 6 = 4): Map<Service, Outcome> {
  const poolOf = poolFinder(pools);
  const ours = services.filter((service) => isOurs(service, pools) && familiesOf(service).includes(family)).sort(byAge);
  const users = new Map(
    services.flatMap((service) =>
      isOurs(service, pools) ? [] : service.ingress.map((each) => [each, service] as const),
    ),
  );
  const outcomes = new Map<Service, Outcome>();
  const decide = (service: Service, outcome: Outcome): void => {
    outcomes.set(service, outcome);
    if (outcome.address) users.set(outcome.address, service);
  };

  const tryAddress = ({ requestedPool }: Service, address: string): Outcome => {
    if (familyOf(address) !== family)
      return pending(
        "AddressNotInPool",
        `The requested address "${excerpt(address)}" is not of the Service's ipFamilies`,
      );
    const [pool, user] = [poolOf(address), users.get(address)];
    if (!pool || (requestedPool ?? pool.name) !== pool.name) {
      const where = requestedPool ? `the pool "${excerpt(requestedPool)}"` : "any of load_balancer.pools";
      return pending("AddressNotInPool", `The requested address "${excerpt(address)}" is not in ${where}`);
    }
    const use = user ? `the Service ${nameOf(user)}` : otherUse(address);
    return use
      ? pending("AddressInUse", `The requested address ${address} belongs to ${use}`)
      : assigned(address, pool);
  };

  const unused = new Map(pools.map((pool) => [pool, usualAddresses(pool, family)]));
  const anyAddress = ({ requestedPool }: Service): Outcome => {
    const candidates = pools.filter(
      (pool) => (requestedPool ?? pool.name) === pool.name && rangesOf(pool).some((range) => range.family === family),
    );
    if (candidates.length === 0) {
      const wanted = requestedPool ? `no pool named "${excerpt(requestedPool)}"` : "no pool";
      return pending(
        "NoPool",
        `There is ${wanted}${pools.length > 0 && (family === 6 || !requestedPool) ? ` with IPv${family} addresses` : ""}; add one to the setting load_balancer.pools`,
      );
    }
    for (const pool of candidates) {
      for (let address: string | undefined; (address = unused.get(pool)?.next().value); ) {
        if (!users.has(address) && !otherUse(address)) return assigned(address, pool);
      }
    }
    const names = candidates.map(({ name }) => name).join(", ");
    return pending("PoolExhausted", `No address is free in ${names}; add some to the setting load_balancer.pools`);
  };

  for (const service of ours) {
    const address = assignedAddresses(service).find((each) => familyOf(each) === family);
    const kept =
      address && (requestIn(service, family) ?? address) === address ? tryAddress(service, address) : undefined;
    if (kept?.address) decide(service, kept);
  }
  for (const service of ours) {
    const requested = requestIn(service, family);
    if (!outcomes.has(service) && requested) decide(service, tryAddress(service, requested));
  }
  for (const service of ours) if (!outcomes.has(service)) decide(service, anyAddress(service));
  return outcomes;
}

/** What a Service gets of all its families. */
export interface Combined extends Omit<Outcome, "address"> {
  readonly addresses: readonly string[];
  readonly isWhole: boolean;
}

export function allocateAll(situation: Situation): [Service, Combined][] {
  const byFamily = { 4: allocate(situation, 4), 6: allocate(situation, 6) };
  return situation.services.flatMap((service): [Service, Combined][] => {
    const outcomes = familiesOf(service).flatMap((family) => byFamily[family].get(service) ?? []);
    const lacking = outcomes.find(({ address }) => !address);
    const { reason } = lacking ?? outcomes[0] ?? {};
    const [addresses, message] = [
      outcomes.flatMap(({ address }) => address ?? []),
      outcomes.map((each) => each.message).join(". "),
    ];
    return reason ? [[service, { addresses, reason, message, isWhole: !lacking }]] : [];
  });
}
