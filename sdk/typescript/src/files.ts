/** A sandbox's files. */

import { answer, Resource } from "./connection.js";
import { CagedError } from "./errors.js";
import { gather, spawn } from "./process.js";
import type { FileEntry, GitDiff, Written } from "./schema.js";

const READ = 'exec cat <"$1"';
const WRITE = 'mkdir -p -- "$(dirname -- "$1")" && exec cat >"$1"';

function place(id: string, path?: string): { params: { path: { id: string }; query: { path?: string } } } {
  return { params: { path: { id }, query: { path } } };
}

/** A relative `path` leads from the sandbox's working folder. */
export class Files extends Resource {
  /** Lists a folder, by name. */
  list(sandbox: string, path?: string): Promise<FileEntry[]> {
    return answer(this.api.GET("/v1/sandboxes/{id}/files", place(sandbox, path)));
  }

  /** Reads up to 1 MiB of UTF-8. Other bytes become U+FFFD. */
  async read(sandbox: string, path: string): Promise<string> {
    const request = this.api.GET("/v1/sandboxes/{id}/files/content", { ...place(sandbox, path), parseAs: "arrayBuffer" });
    // An empty answer has no data.
    return Buffer.from((await answer<ArrayBuffer | undefined>(request)) ?? new ArrayBuffer(0)).toString();
  }

  /** Creates or replaces a text file, and any folders above it. */
  write(sandbox: string, path: string, content: string): Promise<Written> {
    return answer(this.api.PUT("/v1/sandboxes/{id}/files/content", { ...place(sandbox, path), body: { content } }));
  }

  /** Reads any file exactly, with the image's `cat`. */
  download(sandbox: string, path: string, options: { maxBytes?: number } = {}): Promise<Buffer> {
    return this.#transfer(sandbox, READ, path, undefined, options.maxBytes);
  }

  /** Writes any file exactly, likewise. */
  async upload(sandbox: string, path: string, data: Uint8Array): Promise<void> {
    await this.#transfer(sandbox, WRITE, path, data);
  }

  /** Shows the uncommitted changes of the repository that holds a folder. */
  diff(sandbox: string, path?: string): Promise<GitDiff> {
    return answer(this.api.GET("/v1/sandboxes/{id}/git/diff", place(sandbox, path)));
  }

  async #transfer(sandbox: string, script: string, path: string, stdin?: Uint8Array, max?: number): Promise<Buffer> {
    const start = { argv: ["sh", "-c", script, "sh", path], transfer: true };
    const reports = spawn(this.connection.server(), sandbox, start, { stdin });
    const { code, stdout, stderr } = await gather(reports, { maxBytes: max });
    if (code === 0) return stdout;
    throw new CagedError(`the file was not copied: ${JSON.stringify(stderr.toString("utf8", 0, 1000).trim())}`);
  }
}
