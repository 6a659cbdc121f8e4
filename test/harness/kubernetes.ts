// The stock kubectl against a test cluster, and the one container image that tests run.
import { execFileSync } from "node:child_process";
import { copyFile, mkdir, mkdtemp, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { writeContainerImage } from "../../image/container-image.ts";
import { testTool } from "../../setup/test-tools.mjs";
import { type Outcome, outputOf, type Running, startProgram } from "./cairnctl.ts";
import type { LocalNode, RunningCluster } from "./cluster.ts";
import { scratch, waitFor } from "./machines.ts";

/** No such registry exists: the image comes from a mirror, or from `local load`. */
export const IMAGE = "registry.invalid/busybox:1";

/** Debian's static busybox as an image: its OCI layout, and the archive of that. */
export async function buildBusybox(name = IMAGE): Promise<{ layout: string; archive: string }> {
  const directory = await mkdtemp(join(scratch, "image-"));
  const [files, layout, archive] = ["files", "layout", "image.tar"].map((part) => join(directory, part));
  await mkdir(join(files, "bin"), { recursive: true });
  await copyFile(testTool("busybox"), join(files, "bin/busybox"));
  const applets = execFileSync(testTool("busybox"), ["--list"], { encoding: "utf8" }).trim().split("\n");
  for (const applet of applets.filter((each) => each !== "busybox"))
    await symlink("busybox", join(files, "bin", applet));
  await writeContainerImage({ name, files, config: { Env: ["PATH=/bin"], Cmd: ["sh"] } }, layout, archive);
  return { layout, archive };
}

/** A pod that says its name in its log and to whoever asks on port 8080. */
export function webPod(container: object = {}, spec: object = {}): object {
  const script = "mkdir -p /www; hostname | tee /www/index.html; trap exit TERM; httpd -f -p 8080 -h /www & wait";
  const web = { name: "web", image: IMAGE, command: ["sh", "-c", script], ...container };
  return { containers: [web], terminationGracePeriodSeconds: 5, ...spec };
}

export const isReady = (object): boolean =>
  !object.metadata.deletionTimestamp &&
  object.status.conditions?.some(({ type, status }) => type === "Ready" && status === "True");

/** When the certificate expires that a program shows to a client which, like an API server, dials it by address. */
async function servedExpiry({ local }: RunningCluster, { name }: LocalNode, port: number): Promise<number> {
  const script = `const socket = tls.connect({ host: "127.0.0.1", port: ${port}, rejectUnauthorized: false },
    () => { console.log(socket.getPeerCertificate().valid_to); process.exit(); })`;
  return Date.parse((await local.runInSandbox(name, ["node", "-e", script])).trim());
}

/** The API server's, the controller manager's, the scheduler's and the kubelet's. */
export function servedExpiries(cluster: RunningCluster, controller: LocalNode, worker: LocalNode): Promise<number[]> {
  const ofController = [6443, 10257, 10259].map((port) => servedExpiry(cluster, controller, port));
  return Promise.all([...ofController, servedExpiry(cluster, worker, 10250)]);
}

export class Kubectl {
  readonly #cluster: RunningCluster;
  readonly kubeconfig: string;

  constructor(cluster: RunningCluster) {
    this.#cluster = cluster;
    this.kubeconfig = join(scratch, `${cluster.local.name}.kubeconfig`);
  }

  /** Points kubectl at an API server that is ready now. */
  async connect(): Promise<this> {
    await writeFile(this.kubeconfig, await outputOf(this.#cluster.cairnctl("kubeconfig", "--stdout")));
    return this;
  }

  start(...args: string[]): Running {
    const env = { KUBECONFIG: this.kubeconfig, KUBECACHEDIR: join(scratch, "kubectl-cache") };
    return startProgram(testTool("kubectl"), args, env);
  }

  /** Runs kubectl to its end, whatever its exit status. */
  try(...args: string[]): Promise<Outcome> {
    return this.start(...args).ended;
  }

  /** The output of a command that must succeed. */
  async run(...args: string[]): Promise<string> {
    return (await outputOf(this.try(...args))).trim();
  }

  async get(...args: string[]) {
    return JSON.parse(await this.run("get", ...args, "--output=json"));
  }

  async apply(...items: object[]): Promise<void> {
    const file = join(scratch, `${crypto.randomUUID()}.json`);
    await writeFile(file, JSON.stringify({ apiVersion: "v1", kind: "List", items }));
    await this.run("apply", "--validate=false", "--filename", file);
  }

  shell(pod: string, script: string): Promise<string> {
    return this.run("exec", pod, "--", "sh", "-c", script);
  }

  until<T>(what: string, check: () => T | Promise<T>) {
    return waitFor(what, check, { cluster: this.#cluster.local });
  }

  /** Waits until exactly `count` pods match the selector and all are ready, and gives them. */
  readyPods(selector: string, count: number) {
    return this.until(`${count} ready pods with ${selector}`, async () => {
      const { items } = await this.get("pods", "--selector", selector);
      if (items.length === count && items.every(isReady)) return items;
      throw new Error(
        JSON.stringify(items.map(({ status }) => status.containerStatuses?.[0].state ?? status.conditions)),
      );
    });
  }
}

/** What `image build --kubernetes RELEASE` chooses. */
export const releaseOf = (release: string) => ({
  alternatives: ["kubernetes-node", "kubernetes-server"].map((name) => `${name}=${release}`),
});
