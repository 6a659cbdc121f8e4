// What the node parameters and the settings both say of a proxy.
import { excerpt } from "../text/text.ts";
import { isHost } from "./endpoint.ts";
import { contains, parseAddress, parsePrefix } from "./ip-address.ts";

export const MAX_PROXY_EXCEPTIONS = 128;

/** The cause never quotes the URL, which may hold a password. */
export function proxyUrlFault(text: string): string | undefined {
  const url = /^https?:\/\/\S{1,1000}$/.test(text) && URL.canParse(text) ? new URL(text) : undefined;
  if (!url) return "it is not a URL such as http://proxy.example:3128";
  if (url.username || url.password)
    return "it must not hold credentials; set machine.proxy.username and machine.proxy.password";
  return url.pathname !== "/" || url.search || url.hash ? "it must have no path" : undefined;
}

export function proxyExceptionFault(text: string): string | undefined {
  if (text === "*" || parsePrefix(text) || isHost(text.replace(/^\*?\./, ""))) return undefined;
  return `"${excerpt(text)}" is neither a host, a domain such as .example.com, nor a prefix; give each as an item of its own`;
}

/** As Go's programs decide it: a name also stands for all below it, and with a leading dot for those alone. */
export function isExcepted(host: string, exceptions: readonly string[]): boolean {
  const [name, address] = [host.toLowerCase().replace(/\.$/, ""), parseAddress(host)];
  return exceptions.some((text) => {
    const [prefix, domain] = [parsePrefix(text), text.toLowerCase().replace(/^\*\./, ".")];
    if (text === "*") return true;
    if (address) return prefix ? contains(prefix, address) : parseAddress(text)?.text === address.text;
    return name === domain || name.endsWith(domain.startsWith(".") ? domain : `.${domain}`);
  });
}
