// Reads what a hypervisor or a hosting company has written for cloud-init. `version-1.ts` and `version-2.ts` know the
// formats, and put what they find into a `draft.ts`.
import { type Network, NodeParameters } from "../../proto/generated/index.ts";
import { decodeText } from "../files/user-file.ts";
import { hostnameCause } from "../parameters/checks.ts";
import { ParametersError } from "../parameters/faults.ts";
import { networkFaults } from "../parameters/network-checks.ts";
import { messageOf } from "../text/errors.ts";
import { excerpt } from "../text/text.ts";
import { Draft } from "./draft.ts";
import { Findings, Section } from "./reader.ts";
import { readOpenStack, readVersion1 } from "./version-1.ts";
import { readVersion2 } from "./version-2.ts";

export { MAX_CLOUD_BYTES } from "./reader.ts";

export interface Reading<T> {
  readonly value: T;
  /** Each names a key that has no effect. */
  readonly notes: readonly string[];
}

function reading<T>(source: string, bytes: Uint8Array, read: (top: Section, findings: Findings) => T): Reading<T> {
  const findings = new Findings();
  try {
    const value = read(Section.of(findings, bytes), findings);
    if (findings.faults.length === 0) return { value, notes: findings.notes };
  } catch (error) {
    findings.faults.push({ field: "", cause: excerpt(messageOf(error).split(/:?\n/)[0] ?? "", 200) });
  }
  throw new ParametersError(source, findings.faults);
}

/** Throws a ParametersError. The value is null if the file asks for no configuration. */
export function readNetworkConfig(source: string, bytes: Uint8Array): Reading<Network | null> {
  return reading(source, bytes, (file, findings) => {
    const top = file.has("network") ? file.section("network") : file;
    const [draft, version] = [new Draft(findings), top.text("version")];
    if (top.keys.length === 0 || (!version && top.has("config") && top.text("config") === "disabled")) {
      findings.notes.push("it is empty or disabled, and so configures no link");
      return null;
    }
    if (version === "1") readVersion1(top, draft);
    else if (version === "2") readVersion2(top, draft);
    else if (top.has("links")) readOpenStack(top, draft);
    else throw new Error('it has no "version" of 1 or 2, and is not the network_data.json of OpenStack');
    const network = draft.finish();
    findings.faults.push(...findings.sections.flatMap(({ unread }) => unread));
    const named = (field: string): string =>
      field.replace(/^network\.interfaces\[(\d+)\]/, (_, index) => {
        const { name, mac } = network.interfaces[Number(index)] ?? {};
        return `the link ${excerpt(name || mac || "", 40)}`;
      });
    if (findings.faults.length === 0)
      findings.faults.push(...networkFaults(network).map(({ field, cause }) => ({ field: named(field), cause })));
    return network;
  });
}

/** Whether user data is cloud-init's own, as a hypervisor writes it unasked, and so holds no parameters. */
export function isForCloudInit(userData: Uint8Array): boolean {
  return /^(#cloud-config|#!|content-type:|$)/i.test(decodeText(userData).trim());
}

/** The host name in meta data or in a cloud-config, or "". */
export function readHostname(source: string, bytes: Uint8Array): Reading<string> {
  return reading(source, bytes, (top, { notes }) => {
    const name = top.text("local-hostname", "hostname").toLowerCase();
    const [short = ""] = name.split(".");
    // As in cloud-init, a qualified name gives its first part.
    const cause = hostnameCause(short);
    if (cause) notes.push(`the host name is not used: ${cause}`);
    return cause ? "" : short;
  });
}

/** The parameters, with the host name and the parts of the network that they leave out taken from `defaults`. */
export function fillIn(
  given: NodeParameters,
  { hostname, network }: Pick<NodeParameters, "hostname" | "network">,
): NodeParameters {
  const filled = NodeParameters.create(given);
  const own = given.network;
  filled.hostname ||= hostname;
  if (network) {
    const interfaces = own?.interfaces.length ? own.interfaces : network.interfaces;
    filled.network = { interfaces, dns: own?.dns ?? network.dns ?? null, nodeAddress: own?.nodeAddress ?? "" };
  }
  return NodeParameters.create(filled);
}
