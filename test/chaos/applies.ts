// Applies of a cluster file that changes one setting and labels every node. Each must end up whole or not at all.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { ManagementRpc } from "../../proto/generated/index.ts";
import { outputOf, type RunningCluster } from "../harness/cluster.ts";
import { scratch, waitFor } from "../harness/machines.ts";

const LABEL = "applied";

export class Applies {
  acknowledged = 0;

  private constructor(
    private readonly cluster: RunningCluster,
    private readonly settings: { kubernetes?: object },
  ) {}

  /** Every file keeps the settings that the cluster has now. */
  static async from(cluster: RunningCluster): Promise<Applies> {
    return new Applies(cluster, (await cluster.json("export")).settings);
  }

  /** Sets both the label and the rule for Kubernetes' labels to `value`. It throws unless the command succeeds. */
  async apply(value: string): Promise<void> {
    const kubernetes = { ...this.settings.kubernetes, node_labels_to_synchronize: [{ regexp: value }] };
    const nodes = [{ match: {}, labels: { [LABEL]: value } }];
    const file = join(scratch, `${this.cluster.local.name}-${value}.json`);
    await writeFile(file, JSON.stringify({ settings: { ...this.settings, kubernetes }, nodes }));
    await outputOf(this.cluster.cairnctl("apply", "-f", file, "--yes"));
    this.acknowledged++;
  }

  /** Waits until every node has the label of the file that the cluster stored last. */
  async untilFinished(ms: number): Promise<void> {
    const isFinished = async () => {
      const rules = (await this.cluster.json("export")).nodes;
      const wanted = rules.find(({ match }) => Object.keys(match).length === 0)?.labels?.[LABEL];
      const { nodes } = await this.cluster.client.unary(ManagementRpc.getNodes, {});
      const values = nodes.map(({ labels }) => labels[LABEL]);
      if (values.every((value) => value === wanted)) return true;
      throw new Error(`the file says ${wanted}, and the nodes have ${values.join(", ")}`);
    };
    await waitFor("the last apply to be finished", isFinished, { cluster: this.cluster.local, ms });
  }
}
