import { generateKeyPair, nodeIdFor } from "../lib/identity.ts";
import type { NodeParameters } from "../proto/generated/index.ts";
import { Routes } from "./api/routes.ts";
import { provisionalIdentity, recallCa } from "./api/server-identity.ts";
import type { Booted } from "./booted.ts";
import { runApi } from "./node-api.ts";
import { Value } from "./runtime/value.ts";
import { SelfReport } from "./self-report.ts";
import { createUpdater } from "./update/update-service.ts";

/** A node that cannot read its state runs only its API, under a throw-away key, so that it can be asked why. */
export function runDamagedNode(booted: Booted, parameters: NodeParameters | undefined): void {
  const keys = generateKeyPair();
  const id = nodeIdFor(keys.publicKey);
  // A client has nothing else to check the key against.
  booted.show({ id, details: { Note: "this ID lasts until the next boot" } });
  const sources = {
    ...booted,
    id,
    network: booted.network.status,
    membership: undefined,
    availableRoles: [],
    plugins: new Value([]),
  };
  runApi(booted, {
    id,
    routes: new Routes(),
    self: new SelfReport(booted.supervisor.root.signal, sources),
    updater: createUpdater(booted, undefined),
    membership: undefined,
    parameters: () => parameters,
    provisional: async () => provisionalIdentity(keys, parameters, await recallCa(booted.esp).catch(() => undefined)),
  });
}
