import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { createAuthority } from "../../lib/pki/authority.ts";
import { toPem } from "../../lib/pki/certificates.ts";
import { GATEWAY } from "../../local/record/address-plan.ts";
import { generateKey, identityFile, makeIdentity, signingKeys } from "../../plugins/kubernetes-client/credentials.ts";

const AUTHORITY = createAuthority("Test servers", signingKeys(generateKey()));
const PROFILE = { commonName: "gateway", addresses: [GATEWAY], dnsNames: ["*.example.com"] };

/** Makes a certificate with its key for a server on the fabric. `pem` is their file, and `ca` that of this process's CA. */
export async function certifyGateway(directory: string) {
  const [ca, pem] = [join(directory, "ca.crt"), join(directory, "tls.pem")];
  const authority = await AUTHORITY;
  const caCertificate = toPem(authority.certificate);
  await writeFile(ca, caCertificate);
  await writeFile(pem, identityFile(await makeIdentity(authority, PROFILE)));
  return { ca, caCertificate, pem };
}
