// oidc-provider, to run in a fabric. Its arguments are the issuer's URL, its address, and the file with its certificate
// and key. Once it listens it signs "ada" in through its own pages, and prints her ID token.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request } from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const [issuer, address, pemFile] = process.argv.slice(2);
const client = { client_id: "kubernetes", client_secret: "secret" };
const redirect_uri = "http://localhost:8000/";
const provider = new Provider(issuer, {
  clients: [{ ...client, redirect_uris: [redirect_uri] }],
  claims: { openid: ["sub", "groups"] },
  conformIdTokenClaims: false,
  pkce: { required: () => false },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, groups: ["developers"] }) }),
});
const pem = readFileSync(pemFile);
await once(createServer({ cert: pem, key: pem }, provider.callback()).listen(443, address), "listening");

const cookies = new Map();
async function visit(path, form) {
  const headers = { cookie: [...cookies.values()].join("; "), "content-type": "application/x-www-form-urlencoded" };
  const lookup = (_name, _options, found) => found(null, [{ address, family: 4 }]);
  const asking = request(new URL(path, issuer), { method: form ? "POST" : "GET", headers, lookup });
  const [response] = await once(asking.end(form && `${new URLSearchParams(form)}`), "response");
  for (const cookie of response.headers["set-cookie"] ?? []) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
  return { next: response.headers.location, body: await text(response) };
}

const query = new URLSearchParams({
  client_id: client.client_id,
  redirect_uri,
  response_type: "code",
  scope: "openid",
});
const submit = async ({ next }, form) => visit((await visit(next, form)).next);
const signedIn = await submit(await visit(`/auth?${query}`), { prompt: "login", login: "ada", password: "any" });
const code = new URL((await submit(signedIn, { prompt: "consent" })).next).searchParams.get("code");
const { body } = await visit("/token", { ...client, redirect_uri, code, grant_type: "authorization_code" });
console.log(`token ${JSON.parse(body).id_token}`);
