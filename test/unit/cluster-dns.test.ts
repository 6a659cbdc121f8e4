import t from "tap";
import { dnsSlices } from "../../plugins/kubernetes-cluster/dns-service.ts";
import { serviceOf, sliceOf } from "../../plugins/kubernetes-worker/dns/objects.ts";
import { Records } from "../../plugins/kubernetes-worker/dns/records.ts";
import { localData, nameServersIn, zoneFile } from "../../plugins/kubernetes-worker/dns/unbound-files.ts";

const WEB = "web.default.svc.cluster.local";
const metadata = { namespace: "default", name: "web", labels: { "kubernetes.io/service-name": "web" } };

function headless(endpoints, { ports = [], addressType = "IPv4" } = {}) {
  const services = [serviceOf({ metadata, spec: { clusterIPs: ["None"] } })];
  return new Records({ namespaces: [], services, slices: [sliceOf({ metadata, addressType, ports, endpoints })] });
}
const dataOf = (records, key) => [...(records.forward.get(key)?.data ?? [])];

t.test("a port without a number gives its endpoints' addresses and no SRV record", async (t) => {
  const records = headless([{ addresses: ["192.0.2.7"] }], { ports: [{ name: "all" }, { name: "any", port: null }] });
  t.strictSame([...records.forward.keys()], [`192-0-2-7.${WEB}. A`, `${WEB}. A`]);
});

t.test("a slice of domain names, or without endpoints, gives no record", async (t) => {
  t.equal(headless([{ addresses: ["example.org"] }], { addressType: "FQDN" }).forward.size, 0);
  t.equal(headless(null, { ports: null }).forward.size, 0);
});

t.test("a text that is no name or address never reaches Unbound's files, and costs no other record", async (t) => {
  const records = headless([
    { addresses: ["192.0.2.1"], hostname: 'a"\n$INCLUDE x' },
    { addresses: ["192.0.2.2\n$INCLUDE x"] },
    { addresses: ["192.0.2.3"] },
  ]);
  t.notMatch(zoneFile(records, "10.128.0.1") + localData(records), "INCLUDE");
  t.strictSame(dataOf(records, `${WEB}. A`), ["192.0.2.3"]);
  t.equal(records.omissions.size, 2);
});

t.test("a Service with more addresses than an answer holds keeps those that fit, and says so", async (t) => {
  const records = headless(Array.from({ length: 4100 }, (_, at) => ({ addresses: [`10.1.${at >> 8}.${at & 255}`] })));
  t.equal(dataOf(records, `${WEB}. A`).length, 4000);
  t.match([...records.omissions], [/do not fit in an answer/]);
});

t.test("only addresses are taken from the node's list of name servers", async (t) => {
  const text = "search example\nnameserver 192.0.2.1\nnameserver nonsense\nnameserver 2001:db8::1\n";
  t.strictSame(nameServersIn(text), ["192.0.2.1", "2001:db8::1"]);
});

t.test("kube-dns has an endpoint for each of 5,000 workers, in slices that Kubernetes accepts", async (t) => {
  const workers = Array.from({ length: 5000 }, (_, at) => ({
    nodeName: `node-${at}`,
    address: `10.${128 + (at >> 8)}.${at & 255}.1`,
    prefix: `10.${128 + (at >> 8)}.${at & 255}.0/24`,
  }));
  const slices = [...dnsSlices(workers).values()].map(({ endpoints }) => endpoints);
  t.ok(slices.every(({ length }) => length <= 1000));
  t.equal(slices.flat().length, 5000);
  t.match(slices.flat()[257], { addresses: ["10.129.1.1"], nodeName: "node-257" });
});
