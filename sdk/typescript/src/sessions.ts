/** The record: sessions, their events, and the receipts that vouch for them. */

import { buffer } from "node:stream/consumers";

import { type Abortable, answer, at, chunks, Resource } from "./connection.js";
import { events } from "./events.js";
import type { Conversation, CreateSandbox, Event, ReplayPage, Sandbox, Session, SessionPage, Snapshot } from "./schema.js";

/** `session` is its id, or a sandbox, which means that one's newest session. */
export class Sessions extends Resource {
  /** Describes one, with its cost and trust score. */
  get(session: string): Promise<Session> {
    return answer(this.api.GET("/v1/sessions/{id}", at(session)));
  }

  /** Lists them, newest first. */
  list(query: { page?: number; per_page?: number } = {}): Promise<SessionPage> {
    return answer(this.api.GET("/v1/sessions", { params: { query } }));
  }

  /** Yields what has happened, and then what happens, until the session ends. */
  async *events(session: string, { signal, ...query }: Abortable & { after_seq?: number } = {}): AsyncGenerator<Event> {
    const params = { path: { id: session }, query };
    yield* events(chunks(this.api.GET("/v1/sessions/{id}/events", { params, signal, parseAs: "stream" }), signal));
  }

  /** Returns one page of events, without waiting for more. */
  replay(session: string, query: { after_seq?: number; limit?: number; type?: string } = {}): Promise<ReplayPage> {
    return answer(this.api.GET("/v1/sessions/{id}/replay", { params: { path: { id: session }, query } }));
  }

  /** Reads content that an event names by its hash. */
  blob(session: string, hash: string): Promise<Buffer> {
    const params = { path: { id: session, hash } };
    return buffer(chunks(this.api.GET("/v1/sessions/{id}/blobs/{hash}", { params, parseAs: "stream" })));
  }

  /** Reads the prompt and the reply of the model's call at that event. */
  conversation(session: string, sequence: number): Promise<Conversation> {
    return answer(this.api.GET("/v1/sessions/{id}/calls/{sequence}", { params: { path: { id: session, sequence } } }));
  }

  /** Returns the signed receipt, to keep elsewhere. */
  receipt(session: string): Promise<Record<string, unknown>> {
    return answer(this.api.GET("/v1/sessions/{id}/receipt", at(session)));
  }

  /** Has the server check the record, and that a receipt which you kept matches it. */
  verify(session: string, receipt?: Record<string, unknown>): Promise<Record<string, unknown>> {
    return answer(this.api.POST("/v1/sessions/{id}/verify", { ...at(session), body: { receipt } }));
  }

  /** Lists the checkpoints that were taken before its calls to models. */
  checkpoints(session: string): Promise<Snapshot[]> {
    return answer(this.api.GET("/v1/sessions/{id}/checkpoints", at(session)));
  }

  /** Makes a sandbox from the checkpoint or the snapshot at or before an event. */
  fork(session: string, sequence: number, settings: CreateSandbox = {}): Promise<Sandbox> {
    return answer(this.api.POST("/v1/sessions/{id}/fork", { ...at(session), body: { ...settings, sequence } }));
  }
}
