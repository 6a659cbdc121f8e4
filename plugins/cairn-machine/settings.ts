import { defineSettings, type Setting, setting } from "cairn-os/plugin";
import {
  caFault,
  isDnsName,
  isHost,
  MAX_PROXY_EXCEPTIONS,
  proxyExceptionFault,
  proxyUrlFault,
  TRUSTED_CAS,
} from "cairn-os/plugin/network";
import { excerpt } from "cairn-os/plugin/text";
import { kernelArgumentFault, moduleFault, sysctlFault } from "./checks.ts";

/** The kernel takes 2,048 characters, of which the image's own arguments need some hundreds. */
const MAX_ARGUMENTS_LENGTH = 1024;
const TRIED = { scope: "node", trial: "live" } as const;

const proxyUrl = (description: string): Setting<string | undefined> =>
  setting.text({ ...TRIED, description, check: proxyUrlFault });

const hostNameFault = (name: string): string | false =>
  (!isDnsName(name) && "it is not a host name") ||
  (/^(localhost|cairn-[0-9a-f]{32})\.?$/i.test(name) && "Cairn's own programs find each other by this name");

const settings = defineSettings(
  "machine",
  {
    sysctls: setting.map(setting.text({ maxLength: 256 }), {
      ...TRIED,
      description: "Kernel parameters by name. One that is removed gets back the value that it had before.",
      check: (all) => Object.fromEntries(Object.entries(all).map(([name, value]) => [name, sysctlFault(name, value)])),
    }),
    modules: setting.list(setting.text({ maxLength: 256, check: moduleFault }), {
      ...TRIED,
      description: 'Kernel modules to load, each with its parameters, such as "nbd nbds_max=32".',
      maxItems: 64,
    }),
    kernel_arguments: setting.list(setting.text({ maxLength: 256, check: kernelArgumentFault }), {
      scope: "node",
      trial: "boot",
      description: "Added to the kernel's command line. A change drains and reboots each node in turn.",
      maxItems: 64,
      check: (all) =>
        all.join(" ").length > MAX_ARGUMENTS_LENGTH && "together they are over the limit of 1,024 characters",
    }),
    kexec: setting.flag({
      scope: "node",
      description:
        "Whether a planned reboot starts the next kernel directly, and skips the firmware. Not with Secure Boot.",
    }),
    proxy: setting.group({
      http: proxyUrl("The proxy for plain HTTP, such as http://proxy.example:3128."),
      https: proxyUrl("The proxy for HTTPS."),
      no_proxy: setting.list(setting.text({ maxLength: 255, check: proxyExceptionFault }), {
        ...TRIED,
        description: "Hosts, domains and prefixes that are reached directly. The cluster's own traffic always is.",
        maxItems: MAX_PROXY_EXCEPTIONS,
      }),
      username: setting.text({ ...TRIED, description: "The name to log in to the proxy with.", maxLength: 255 }),
      password: setting.text({ ...TRIED, description: "Its password.", secret: true, maxLength: 255 }),
    }),
    trusted_cas: setting.list(setting.text({ maxLength: TRUSTED_CAS.maxLength, check: (pem) => caFault(pem || " ") }), {
      ...TRIED,
      description:
        "In PEM: CAs that are trusted beside the public ones, for registries, buckets, logs and single sign-on.",
      maxItems: TRUSTED_CAS.maxItems,
    }),
    hosts: setting.map(setting.list(setting.address(), { maxItems: 8 }), {
      ...TRIED,
      description: "The addresses of names, for the node's /etc/hosts. Pods have kubernetes.dns.hosts.",
      check: (hosts) => Object.fromEntries(Object.keys(hosts).map((name) => [name, hostNameFault(name)])),
    }),
    time: setting.group({
      servers: setting.list(
        setting.text({
          check: (text) => !isHost(text) && `"${excerpt(text)}" is neither a host name nor an IP address`,
        }),
        {
          ...TRIED,
          description: "NTP servers, in place of those from the node's parameters or from DHCP.",
          maxItems: 8,
        },
      ),
    }),
  },
  {
    description: "The nodes' kernels, and how nodes reach what is outside the cluster.",
    check: ({ proxy: { username, password } }) => ({
      "proxy.username": password !== undefined && !username && "is needed with a password",
    }),
  },
);

export type MachineSettings = ReturnType<typeof settings.read>;

export default settings;
