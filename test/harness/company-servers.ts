// What a company's network has, on a cluster's fabric: tinyproxy, rsyslog, an OTLP receiver and oidc-provider.

import { spawn } from "node:child_process";
import { mkdtemp, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { projectPath } from "../../image/project.ts";
import type { LocalCluster } from "../../local/cluster.ts";
import { GATEWAY, NETWORK } from "../../local/record/address-plan.ts";
import { testTool } from "../../setup/test-tools.mjs";
import { startProgram } from "./cairnctl.ts";
import { rootWith, serve, untilListening } from "./fabric-servers.ts";
import { type Owner, scratch, waitFor } from "./machines.ts";
import { certifyGateway } from "./private-ca.ts";

/** Only the proxy knows the addresses of these `names`. Gives a reader of its log. */
export async function startProxy(t: Owner, local: LocalCluster, names: string[]): Promise<() => Promise<string>> {
  const root = await rootWith("tinyproxy-bin");
  await writeFile(join(root, "etc/hosts"), `${GATEWAY} ${names.join(" ")}\n`);
  const configuration = `Port 3128\nListen ${GATEWAY}\nAllow ${NETWORK}/24\nLogFile "/proxy.log"\nLogLevel Connect\n`;
  await writeFile(join(root, "proxy.conf"), configuration);
  await serve(t, local, root, "exec tinyproxy -d -c /proxy.conf", 3128);
  return () => readFile(join(root, "proxy.log"), "utf8");
}

/** Listens for TLS on 6514 and plain TCP on 514. Gives a reader of its "PORT HOST APP SEVERITY TEXT" lines. */
export async function startSyslog(t: Owner, local: LocalCluster): Promise<() => Promise<string>> {
  const root = await rootWith("rsyslog-openssl");
  await certifyGateway(root);
  const configuration = `
    global(maxMessageSize="64k" defaultNetstreamDriverCAFile="/ca.crt"
      defaultNetstreamDriverCertFile="/tls.pem" defaultNetstreamDriverKeyFile="/tls.pem")
    module(load="imtcp")
    input(type="imtcp" port="514" name="514")
    input(type="imtcp" port="6514" name="6514" streamDriver.name="ossl" streamDriver.mode="1" streamDriver.authMode="anon")
    template(name="line" type="string" string="%inputname% %hostname% %app-name% %syslogseverity-text% %msg%\\n")
    action(type="omfile" file="/received.log" template="line")`;
  await writeFile(join(root, "rsyslog.conf"), configuration);
  await serve(t, local, root, "exec rsyslogd -n -f /rsyslog.conf -i NONE", 6514);
  return () => readFile(join(root, "received.log"), "utf8");
}

/** otel-tui, which is the OpenTelemetry Collector's receiver with a screen. Gives a reader of its page of logs. */
export async function startOtlp(t: Owner, local: LocalCluster): Promise<() => string> {
  const command = `stty rows 200 cols 400; exec '${testTool("otel-tui")}' --host ${GATEWAY}`;
  const own = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--fork", "--kill-child"];
  const [program, ...args] = await local.fabricCommand([...own, "script", "-qfc", command, "/dev/null"]);
  const child = spawn(program, args, { env: { ...process.env, TERM: "xterm" }, stdio: ["pipe", "pipe", "inherit"] });
  t.teardown(() => void child.kill("SIGKILL"));
  let screen = "";
  child.stdout.setEncoding("utf8").on("data", (text) => (screen += text));
  await untilListening(local, 4318);
  await waitFor("the receiver's screen", () => screen.includes("Traces"));
  child.stdin.write("\t\t");
  return () => stripVTControlCharacters(screen);
}

/** Gives the ID token of "ada", who is in the group "developers". */
export async function startSignOn(t: Owner, local: LocalCluster, issuer: string): Promise<string> {
  const { ca, pem } = await certifyGateway(await mkdtemp(join(scratch, "sign-on-")));
  const command = [process.execPath, projectPath("test/harness/sign-on-provider.mjs"), issuer, GATEWAY, pem];
  const [program, ...args] = await local.fabricCommand(["setpriv", "--pdeathsig=KILL", ...command]);
  const provider = startProgram(program, args, { NODE_EXTRA_CA_CERTS: ca });
  t.teardown(() => void provider.child.kill("SIGKILL"));
  return Promise.race([
    waitFor("a token", () => /^token (\S+)\n/m.exec(provider.stdout)?.[1]),
    provider.ended.then(({ stderr }) => Promise.reject(new Error(`the provider has ended: ${stderr}`))),
  ]);
}
