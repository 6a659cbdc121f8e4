import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile } from "node:fs/promises";
import { join } from "node:path";
import { execute } from "../../init/runtime/processes.ts";
import { Tpm } from "../../init/storage/encryption/tpm.ts";
import { scratch, waitFor } from "./machines.ts";

/** The node's TPM code, connected to swtpm. */
export class SoftwareTpm extends Tpm {
  #directory: string;
  #process;

  isPresent() {
    return this.#process !== undefined;
  }

  async powerOn(scope) {
    this.#directory ??= await mkdtemp(join(scratch, "tpm-"));
    const sockets = ["--server", "type=unixio,path=socket", "--ctrl", "type=unixio,path=socket.ctrl"];
    const args = ["socket", "--tpm2", "--tpmstate", "dir=.", ...sockets, "--flags", "not-need-init,startup-clear"];
    args.push("--log", "file=log,level=20");
    this.#process = spawn("setpriv", ["--pdeathsig=KILL", "swtpm", ...args], { cwd: this.#directory, stdio: "ignore" });
    await waitFor("swtpm to listen", () => this.run(scope, ["getrandom", "--hex", "1"]));
  }

  /** Every byte that has crossed the TPM's bus. */
  async traffic() {
    const lines = (await readFile(join(this.#directory, "log"), "latin1")).match(/^ *([0-9A-F]{2} ?)+$/gm);
    return Buffer.from(lines.join("").replaceAll(" ", ""), "hex");
  }

  async cutPower() {
    const process = this.#process;
    this.#process = undefined;
    if (process?.kill("SIGKILL")) await once(process, "exit");
  }

  /** On a node, the kernel unloads what a program leaves in the TPM. */
  async run(scope, args, options = {}) {
    const env = { TPM2TOOLS_TCTI: `swtpm:path=${this.#directory}/socket` };
    const flush = () => execute(scope, "tpm2", ["flushcontext", "--transient-object"], { env });
    return execute(scope, "tpm2", args, { ...options, env }).finally(flush);
  }
}
