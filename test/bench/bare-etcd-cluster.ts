import { projectPath } from "../../image/project.ts";
import { testCluster, waitFor } from "../harness/machines.ts";
import type { Bench } from "./figures.ts";

export const BARE_ETCD = projectPath("test/bench/bare-etcd.cjs");

/** Calls etcd's JSON gateway through a machine's forwarded port. */
export async function callEtcd({ endpoint }, path: string, request: object, signal = AbortSignal.timeout(5000)) {
  const response = await fetch(`http://${endpoint}/v3/${path}`, {
    method: "POST",
    body: JSON.stringify(request),
    signal,
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** Three sandboxes that run the image's etcd with its default timing, and nothing of Cairn. */
export async function bareEtcdCluster(bench: Bench) {
  const local = await testCluster(bench, { init: BARE_ETCD });
  const machines = [];
  while (machines.length < 3) machines.push(await local.addMachine({ start: false }));
  const peerUrl = ({ address }) => `http://${address}:2380`;
  for (const machine of machines) {
    const flags = [
      `--name=${machine.name}`,
      "--data-dir=/data/etcd",
      `--listen-client-urls=http://${machine.address}:7835`,
      `--advertise-client-urls=http://${machine.address}:7835`,
      `--listen-peer-urls=${peerUrl(machine)}`,
      `--initial-advertise-peer-urls=${peerUrl(machine)}`,
      `--initial-cluster=${machines.map((each) => `${each.name}=${peerUrl(each)}`).join(",")}`,
    ];
    await local.setParameters(machine.name, JSON.stringify({ address: machine.address, flags }));
    await local.start(machine.name);
  }
  /** Waits until all three follow one leader, and gives that. */
  const leader = () =>
    waitFor(
      "etcd's leader",
      async () => {
        const statuses = await Promise.all(
          machines.map(async (each) => (await callEtcd(each, "maintenance/status", {})).json()),
        );
        const index = statuses.findIndex(({ header }) =>
          statuses.every((status) => status.leader === header.member_id),
        );
        return machines[index];
      },
      { cluster: local },
    );
  return { local, machines, leader };
}
