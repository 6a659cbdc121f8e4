import { createHash } from "node:crypto";
import { once } from "node:events";
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { request as httpsRequest } from "node:https";
import { stringify } from "node:querystring";
import aws4 from "aws4";
import type { BucketCredentials } from "cairn-os/plugin/messages";
import { agentFor, type Egress, trustedBy } from "../cairn-machine/api.ts";
import { describeFailure, readListing, readUploadId, refusalOf, requireCompleted } from "./s3-answers.ts";
import type { BackupSettings } from "./settings.ts";

const SILENCE_MS = 60_000;
const MAX_ANSWER_CHARACTERS = 4 * 1024 * 1024;
/** A larger file is sent in parts of this size. */
const PART_BYTES = 256 * 1024 ** 2;
const MAX_PARTS = 10_000;
const MAX_PAGES = 10;

/** A stretch of a file. `end` is its last byte. */
interface Part {
  readonly path: string;
  readonly start: number;
  readonly end: number;
}

/** A folder in an S3 bucket, addressed by path. It uses the credentials that it is given, and looks for no others. */
export class Bucket {
  readonly #url: URL;
  readonly #bucket: string;
  readonly #folder: string;

  constructor(
    private readonly signal: AbortSignal,
    private readonly config: BackupSettings["s3"],
    private readonly credentials: BucketCredentials,
    private readonly egress: Egress = { http: "", https: "", exceptions: [], cas: [] },
  ) {
    this.#url = new URL(config.url);
    const [bucket = "", ...folders] = this.#url.pathname.split("/").filter(Boolean);
    this.#bucket = bucket;
    this.#folder = folders.map((name) => `${name}/`).join("");
  }

  /** The names that begin with `prefix`. */
  async names(prefix: string): Promise<string[]> {
    const query = { "list-type": "2", prefix: this.#folder + prefix };
    const names: string[] = [];
    for (let page = 0, more = {}; page < MAX_PAGES; page++) {
      const { keys, next } = readListing(
        (await this.#call("GET", `/${this.#bucket}?${stringify({ ...query, ...more })}`)).text,
      );
      for (const key of keys) if (key.startsWith(query.prefix)) names.push(key.slice(this.#folder.length));
      if (next === undefined) return names;
      more = { "continuation-token": next };
    }
    throw new Error(`the list of this cluster's backups there is over ${MAX_PAGES} pages long; delete some`);
  }

  async upload(name: string, path: string): Promise<void> {
    const [{ size }, object] = [await stat(path), this.#pathOf(name)];
    if (size <= PART_BYTES) return void (await this.#put(object, { path, start: 0, end: size - 1 }));
    if (size > PART_BYTES * MAX_PARTS) throw new Error("the backup is over the limit of 2,500 GiB for an upload");
    const uploadId = readUploadId((await this.#call("POST", `${object}?uploads=`)).text);
    const upload = `${object}?${stringify({ uploadId })}`;
    try {
      const parts: string[] = [];
      for (let start = 0; start < size; start += PART_BYTES) {
        const [number, end] = [parts.length + 1, Math.min(size, start + PART_BYTES) - 1];
        const tag = await this.#put(`${upload}&partNumber=${number}`, { path, start, end });
        parts.push(`<Part><PartNumber>${number}</PartNumber><ETag>${tag}</ETag></Part>`);
      }
      const list = `<CompleteMultipartUpload>${parts.join("")}</CompleteMultipartUpload>`;
      requireCompleted((await this.#call("POST", upload, { "Content-Type": "application/xml" }, list)).text);
    } catch (error) {
      await this.#call("DELETE", upload).catch(() => {});
      throw error;
    }
  }

  /** In a bucket with versions, as under Object Lock, this only hides the object: no version is ever deleted. */
  async remove(name: string): Promise<void> {
    await this.#call("DELETE", this.#pathOf(name));
  }

  /**
   * The hash is signed, so the server refuses an upload that was damaged on the way. A bucket with Object Lock takes no
   * upload without a checksum header as well, and Content-MD5 is the one that every server knows. Resolves to the ETag.
   */
  async #put(target: string, part: Part): Promise<string> {
    const [hash, md5] = [createHash("sha256"), createHash("md5")];
    for await (const chunk of createReadStream(part.path, { ...part, signal: this.signal })) {
      hash.update(chunk);
      md5.update(chunk);
    }
    const headers = {
      "Content-Type": "application/octet-stream",
      "Content-Length": part.end + 1 - part.start,
      "Content-MD5": md5.digest("base64"),
      "X-Amz-Content-Sha256": hash.digest("hex"),
    };
    return (await this.#call("PUT", target, headers, part)).tag;
  }

  #pathOf(name: string): string {
    return `/${this.#bucket}/${this.#folder}${name}`;
  }

  async #call(
    method: string,
    path: string,
    given: Record<string, string | number> = {},
    content: Part | string = "",
  ): Promise<{ text: string; tag: string }> {
    const [text, file] = typeof content === "string" ? [content] : [undefined, content];
    const { host, protocol, origin } = this.#url;
    const { accessKeyId, secretAccessKey } = this.credentials;
    const region = this.config.region;
    const { headers } = aws4.sign(
      { service: "s3", region, host, method, path, headers: given, ...(text && { body: text }) },
      { accessKeyId, secretAccessKey },
    );
    const agent = agentFor(this.egress, this.#url);
    const options = { method, headers, signal: this.signal, agent, timeout: SILENCE_MS };
    const request =
      protocol === "https:"
        ? httpsRequest(origin + path, { ...options, ca: this.config.ca_certificate || trustedBy(this.egress) })
        : httpRequest(origin + path, options);
    request.on("error", () => {}).on("timeout", () => request.destroy(new Error("the server has fallen silent")));
    const body = file && createReadStream(file.path, file).on("error", (error) => request.destroy(error));
    if (body) body.pipe(request);
    else request.end(text);
    try {
      const [response] = (await once(request, "response")) as [IncomingMessage];
      let answer = "";
      for await (const text of response.setEncoding("utf8")) {
        if ((answer += text).length > MAX_ANSWER_CHARACTERS) throw new Error("the server's answer is over 4 MiB");
      }
      const { statusCode = 500 } = response;
      if (statusCode >= 300) throw refusalOf(statusCode, answer);
      return { text: answer, tag: response.headers.etag ?? "" };
    } catch (error) {
      throw new Error(describeFailure(error, host), { cause: error });
    } finally {
      body?.destroy();
      request.destroy();
      agent.destroy();
    }
  }
}
