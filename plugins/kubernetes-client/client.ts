import type { IncomingMessage } from "node:http";
import { Agent, request } from "node:https";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { createSecureContext, type SecureContext } from "node:tls";
import type { Endpoint } from "cairn-os/plugin/network";
import { excerpt } from "cairn-os/plugin/text";
import { API_SERVER_NAME, FIELD_MANAGER } from "../kubernetes-names/api.ts";
import type { Identity } from "./credentials.ts";
import type { Metadata } from "./metadata.ts";

const SILENCE_MS = 15_000;
const WATCH_SECONDS = 300;
/**
 * A silent watch is ended without an error, and the next call shows whether the server is gone. From 1.34 on a bookmark
 * comes every minute, but an earlier server sends none for a collection that does not change.
 */
const WATCH_SILENCE_MS = 90_000;
const PAGE = 500;
const METADATA_ONLY = (kind: string): string => `application/json;as=${kind};g=meta.k8s.io;v=v1`;
const JSON_TYPE = "application/json";

const withQuery = (path: string, query: string): string => `${path}${path.includes("?") ? "&" : "?"}${query}`;

interface Page<T> {
  readonly items: readonly T[] | null;
  readonly metadata: { readonly continue?: string; readonly resourceVersion: string };
}

/** A bookmark's object has only a resource version. An error ends the watch, and calls for a new list. */
interface Event<T> {
  readonly type: "ADDED" | "MODIFIED" | "DELETED" | "BOOKMARK" | "ERROR";
  readonly object: T;
}

/** A health endpoint lists its checks, and gives no reason for those that fail. */
function failedChecks(body: string): string | undefined {
  const names = body.match(/(?<=^\[-\])\S+/gm);
  return names ? `the API server is still waiting for ${names.join(", ")}` : undefined;
}

/** An API server's refusal. */
export class StatusError extends Error {
  readonly status: number;
  readonly causes: readonly { readonly reason?: string; readonly message?: string }[];

  constructor(status: number, body: string) {
    const answer = /^\{.*"kind": ?"Status"/s.test(body) ? JSON.parse(body) : undefined;
    const said = answer ? answer.message : failedChecks(body);
    super(excerpt(said ?? `status ${status}: ${body.trim()}`, 400));
    this.status = status;
    this.causes = answer?.details?.causes ?? [];
  }
}

export const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof StatusError && statuses.includes(error.status);

/** Makes a handler for `catch` that turns refusals with these statuses into undefined. */
export const ignoring =
  (...statuses: number[]) =>
  (error: unknown): undefined => {
    if (!hasStatus(error, ...statuses)) throw error;
  };

export interface ClientOptions {
  /** Tried in order, beginning with the one that answered last. */
  servers(): readonly Endpoint[];
  /** In PEM. A function is asked for each call. */
  readonly ca: string | (() => Promise<string> | string);
  identity(): Promise<Identity> | Identity;
  /** The name in the servers' certificates, if they are not API servers. */
  readonly serverName?: string;
}

interface Call {
  readonly method: string;
  readonly path: string;
  readonly body?: object;
  readonly headers?: Readonly<Record<string, string>>;
  readonly silenceMs?: number;
}

/**
 * A client for the parts of Kubernetes' API that Cairn uses. A call may be sent to several servers, so it must be safe
 * to repeat.
 */
export class KubernetesClient {
  readonly #options: ClientOptions;
  readonly #agent = new Agent({ keepAlive: true, maxSockets: 32, timeout: 60_000 });
  #lastHost: string | undefined;
  #tls: { readonly ca: string; readonly cert: string; readonly secureContext: SecureContext } | undefined;

  constructor(options: ClientOptions) {
    this.#options = options;
  }

  close(): void {
    this.#agent.destroy();
  }

  /** Throws unless a health endpoint, such as /readyz, says that all is well. */
  async check(signal: AbortSignal, path: string): Promise<void> {
    const response = await this.#open(signal, { method: "GET", path }).catch((error) => {
      throw hasStatus(error, 403) ? new Error("the API server has not set up its access rules yet") : error;
    });
    await text(response);
  }

  get<T>(signal: AbortSignal, path: string): Promise<T> {
    return this.#json(signal, { method: "GET", path });
  }

  async getText(signal: AbortSignal, path: string): Promise<string> {
    return text(await this.#open(signal, { method: "GET", path }));
  }

  post(signal: AbortSignal, path: string, body: object): Promise<unknown> {
    return this.#json(signal, { method: "POST", path, body });
  }

  delete(signal: AbortSignal, path: string, body: object = {}): Promise<unknown> {
    return this.#json(signal, { method: "DELETE", path, body }).catch(ignoring(404));
  }

  merge(signal: AbortSignal, path: string, body: object): Promise<unknown> {
    const headers = { "content-type": "application/merge-patch+json" };
    return this.#json(signal, { method: "PATCH", path, body, headers });
  }

  /** A JSON patch. One whose "test" fails is refused with 422. */
  patch(signal: AbortSignal, path: string, operations: readonly object[]): Promise<unknown> {
    const headers = { "content-type": "application/json-patch+json" };
    return this.#json(signal, { method: "PATCH", path, body: operations, headers });
  }

  /** Server-side apply: sets these fields, removes those that `manager` set before, and leaves all others. */
  apply(signal: AbortSignal, object: string, body: object, manager = FIELD_MANAGER): Promise<unknown> {
    const path = `${object}?fieldManager=${encodeURIComponent(manager)}&force=true`;
    return this.#json(signal, {
      method: "PATCH",
      path,
      body,
      headers: { "content-type": "application/apply-patch+yaml" },
    });
  }

  /** Lists a collection, whose path may have a query, a page at a time. */
  async *pages<T>(signal: AbortSignal, collection: string, accept = JSON_TYPE): AsyncGenerator<Page<T>> {
    let page: Page<T> | undefined;
    do {
      const path = withQuery(collection, `limit=${PAGE}&continue=${encodeURIComponent(page?.metadata.continue ?? "")}`);
      page = await this.#json<Page<T>>(signal, { method: "GET", path, headers: { accept } });
      yield page;
    } while (page.metadata.continue);
  }

  /** Lists only the metadata of a collection's objects. */
  async *metadataOf(signal: AbortSignal, collection: string): AsyncGenerator<Metadata> {
    const pages = this.pages<{ metadata: Metadata }>(signal, collection, METADATA_ONLY("PartialObjectMetadataList"));
    for await (const { items } of pages) for (const { metadata } of items ?? []) yield metadata;
  }

  /** Yields a collection's events after a resource version. The watch ends after some minutes. */
  async *watch<T>(
    signal: AbortSignal,
    collection: string,
    after: string,
    accept = JSON_TYPE,
  ): AsyncGenerator<Event<T>> {
    const query = `watch=true&allowWatchBookmarks=true&timeoutSeconds=${WATCH_SECONDS}&resourceVersion=${after}`;
    const events = await this.#open(signal, {
      method: "GET",
      path: withQuery(collection, query),
      headers: { accept },
      silenceMs: WATCH_SILENCE_MS,
    });
    let wasSilent = false;
    events.socket.prependOnceListener("timeout", () => (wasSilent = true));
    try {
      for await (const line of createInterface({ input: events })) yield JSON.parse(line);
    } catch (error) {
      if (!wasSilent) throw error;
    } finally {
      events.destroy();
    }
  }

  /** The metadata of every object in a collection, then of each that changes. It ends after some minutes. */
  async *follow(
    signal: AbortSignal,
    collection: string,
    onListed?: () => void,
  ): AsyncGenerator<{ metadata: Metadata; deleted: boolean }> {
    type Item = { metadata: Metadata };
    let version = "";
    for await (const page of this.pages<Item>(signal, collection, METADATA_ONLY("PartialObjectMetadataList"))) {
      for (const { metadata } of page.items ?? []) yield { metadata, deleted: false };
      version = page.metadata.resourceVersion;
    }
    onListed?.();
    const events = this.watch<Item>(signal, collection, version, METADATA_ONLY("PartialObjectMetadata"));
    for await (const { type, object } of events) {
      if (type === "ERROR") return;
      if (type !== "BOOKMARK") yield { metadata: object.metadata, deleted: type === "DELETED" };
    }
  }

  async #json<T>(signal: AbortSignal, call: Call): Promise<T> {
    return JSON.parse(await text(await this.#open(signal, call)));
  }

  async #open(signal: AbortSignal, call: Call): Promise<IncomingMessage> {
    const isLast = ({ host }: Endpoint): number => Number(host === this.#lastHost);
    let failure: unknown = new Error("there is no API server");
    for (const server of this.#options.servers().toSorted((a, b) => isLast(b) - isLast(a))) {
      try {
        const response = await this.#send(signal, server, call);
        const status = response.statusCode ?? 0;
        if (status >= 300) throw new StatusError(status, await text(response));
        this.#lastHost = server.host;
        return response;
      } catch (error) {
        signal.throwIfAborted();
        if (error instanceof StatusError && error.status < 500) throw error;
        failure = error;
      }
    }
    throw failure;
  }

  /**
   * Caches the TLS context, because parsing the keys is most of what a refused connection costs. The result includes
   * `ca` and `cert`, because the agent pools its connections by those.
   */
  async #tlsOptions(): Promise<{ cert: string; secureContext: SecureContext }> {
    const { certificate: cert, key } = await this.#options.identity();
    const ca = typeof this.#options.ca === "string" ? this.#options.ca : await this.#options.ca();
    if (this.#tls?.cert !== cert || this.#tls.ca !== ca) {
      this.#tls = { ca, cert, secureContext: createSecureContext({ ca, cert, key }) };
    }
    return this.#tls;
  }

  async #send(signal: AbortSignal, server: Endpoint, call: Call): Promise<IncomingMessage> {
    const { method, path, body, silenceMs: timeout = SILENCE_MS } = call;
    const { serverName: servername = API_SERVER_NAME } = this.#options;
    const tls = { agent: this.#agent, servername, ...(await this.#tlsOptions()) };
    const content = body ? JSON.stringify(body) : "";
    const headers = {
      "content-type": JSON_TYPE,
      "content-length": Buffer.byteLength(content),
      ...call.headers,
    };
    return new Promise((resolve, reject) => {
      const outgoing = request({ ...server, ...tls, method, path, headers, signal, timeout }, resolve);
      outgoing.on("timeout", () => outgoing.destroy(new Error(`${server.host} did not answer`)));
      outgoing.on("error", reject).end(content);
    });
  }
}
