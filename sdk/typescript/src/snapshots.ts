/** Saved sandboxes. */

import { answer, at, chunks, Resource } from "./connection.js";
import type { CreateSnapshot, Restored, Snapshot } from "./schema.js";

/** `snapshot` is an id, a name, or `last`. To start from one, create a sandbox with `from_snapshot`. */
export class Snapshots extends Resource {
  /** Saves its files, and with `memory` a microVM's processes. */
  create(sandbox: string, body: CreateSnapshot = {}): Promise<Snapshot> {
    return answer(this.api.POST("/v1/sandboxes/{id}/snapshots", { ...at(sandbox), body }));
  }

  /** Describes one. */
  get(snapshot: string): Promise<Snapshot> {
    return answer(this.api.GET("/v1/snapshots/{id}", at(snapshot)));
  }

  /** Lists one sandbox's, or all. */
  list(sandbox?: string): Promise<Snapshot[]> {
    if (sandbox === undefined) return answer(this.api.GET("/v1/snapshots"));
    return answer(this.api.GET("/v1/sandboxes/{id}/snapshots", at(sandbox)));
  }

  /** Replaces a sandbox's files with the snapshot's. */
  restore(snapshot: string, sandbox: string): Promise<Restored> {
    const body = { target_sandbox_id: sandbox };
    return answer(this.api.POST("/v1/snapshots/{id}/restore", { ...at(snapshot), body }));
  }

  /** Deletes it. What was made from it stays whole. */
  async delete(snapshot: string): Promise<void> {
    await answer(this.api.DELETE("/v1/snapshots/{id}", at(snapshot)));
  }

  /** Yields the pieces of a `.tar.gz`. */
  async *download(snapshot: string): AsyncGenerator<Uint8Array> {
    yield* chunks(this.api.GET("/v1/snapshots/{id}/download/content", { ...at(snapshot), parseAs: "stream" }));
  }

  /** Imports what `download` gave. */
  upload(archive: Uint8Array | AsyncIterable<Uint8Array>, name?: string): Promise<Snapshot> {
    const headers = { "content-type": "application/octet-stream" };
    // Unless a redirect is an error and there is no window, fetch keeps all of the body to send it again.
    const raw = { body: archive, bodySerializer: () => archive, headers, duplex: "half", redirect: "error" } as const;
    return answer(this.api.POST("/v1/snapshots", { params: { query: { name } }, ...raw }));
  }
}
