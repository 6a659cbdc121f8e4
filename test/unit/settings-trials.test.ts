import t from "tap";
import { changesText } from "../../cli/settings/changes.ts";
import { nextStep } from "../../plugins/cairn-cluster-file/trials/turns.ts";
import { kernelArgumentFault, sysctlFault, sysctlPath } from "../../plugins/cairn-machine/checks.ts";
import { trialEntries } from "../../plugins/cairn-machine/kernel-arguments.ts";
import { SettingsTrialState } from "../../proto/generated/index.ts";

const { STATE_SETTLED, STATE_WAITING, STATE_TRYING, STATE_PASSED, STATE_REFUSED } = SettingsTrialState;
const node = (name, fields = {}) => ({
  ...{ id: name, name, isVoter: name.startsWith("cp"), isDown: false, isCurrent: true, state: STATE_WAITING },
  ...{ paths: ["a.b"], reboots: false, cause: "", unproven: ["a.b"], ...fields },
});
const step = (nodes, fields = {}) => nextStep({ nodes, turn: "", isOverdue: false, hasUnproven: true, ...fields });

t.test("a node that lags behind other settings holds up no trial, but is waited for at the end", async (t) => {
  const [settled, lagging] = [node("w1", { state: STATE_SETTLED }), "w1"];
  t.match(step([node("w1")], { lagging }), { action: "give" });
  t.match(step([settled], { lagging }), { action: "prove" });
  t.same(step([settled], { lagging, hasUnproven: false }), {
    action: "wait",
    waitingFor: "w1 to hear of the settings",
  });
});

t.test("one node at a time has a turn, and workers go first", async (t) => {
  t.match(step([node("cp1"), node("w10"), node("w9")]), { action: "give", node: { name: "w9" } });
  t.match(step([node("w1"), node("w2", { state: STATE_TRYING })]), { action: "wait", waitingFor: /w2/ });
  t.match(step([node("w1"), node("w2", { isDown: true })], { turn: "w2" }), { action: "wait" });
  t.match(step([node("w1", { state: STATE_PASSED })], { turn: "w1" }), { action: "confirm" });
  t.match(step([node("w1", { state: STATE_SETTLED }), node("w2", { isDown: true })]), { action: "prove" });
  t.match(step([node("w1", { state: STATE_SETTLED, isCurrent: false })]), { action: "wait" });
});

t.test("values are taken back for a refusal or a node that stays away, unless they are proven", async (t) => {
  const refusing = { state: STATE_REFUSED, cause: "bad flag" };
  t.match(step([node("w1", refusing), node("w2")]), { action: "take-back", cause: "w1 refused a.b: bad flag" });
  t.match(step([node("w1", { isDown: true })], { turn: "w1", isOverdue: true }), { action: "take-back" });
  t.match(step([node("w1", { ...refusing, unproven: [] })], { hasUnproven: false }), { action: "wait" });
});

t.test("no turn reboots a member that the quorum needs", async (t) => {
  const members = (reboots) => [node("cp1", { reboots }), node("cp2", { reboots }), node("cp3", { isDown: true })];
  t.match(step(members(true)), { action: "wait", waitingFor: /cp3 to be up/ });
  t.match(step(members(false)), { action: "give" });
});

t.test("sysctls and kernel arguments that would break a node are refused", async (t) => {
  t.equal(sysctlPath("net.ipv4.conf.eth0/7.rp_filter"), "net/ipv4/conf/eth0.7/rp_filter");
  t.equal(sysctlFault("net.ipv4.ip_forward", "1"), undefined);
  t.match(sysctlFault("net/ipv4/ip_forward", "0"), /must stay 1/);
  t.match(sysctlFault("net/../../x", "0"), /not a sysctl's name/);
  t.match(sysctlFault("vm.swappiness", "1\n2"), /one line/);
  for (const text of ["init=/bin/sh", "cairn.slot=b", "panic=0", "a b", "a\noptions x"])
    t.ok(kernelArgumentFault(text), text);
  t.equal(kernelArgumentFault("rootdelay=3"), undefined);
});

t.test("a trial of kernel arguments has one boot, and an entry with the present ones behind it", async (t) => {
  const entries = trialEntries("/EFI/Linux/k.efi", "quiet cairn.arguments=0 old\n", ["new"], 60);
  t.strictSame(Object.keys(entries), ["k.efi.1.conf", "k.efi.2+1.conf"]);
  t.match(entries["k.efi.1.conf"], /^options quiet cairn\.arguments=0 old$/m);
  t.match(entries["k.efi.2+1.conf"], /^options quiet cairn\.trial=60 cairn\.arguments=\w{12} new$/m);
});

t.test("a change deep in a long value is shown as its lines", async (t) => {
  const manifests = (image) =>
    JSON.stringify([{ name: "a", content: `${"# filler\n".repeat(50)}image: ${image}\nend\n` }]);
  const text = changesText([{ path: "settings.m", before: manifests("old"), after: manifests("new") }]);
  t.equal(text.replace(/ +/g, " "), "settings.m:\n # filler\n # filler\n - image: old\n + image: new\n end");
});
