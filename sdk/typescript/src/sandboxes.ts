/** Sandboxes, and the programs that run in them. */

import { type Abortable, answer, at, chunks, Resource } from "./connection.js";
import { events } from "./events.js";
import { type Completed, gather, type GatherOptions, type ProcessOptions, type Report, spawn } from "./process.js";
import type { CreateAgentKey, CreatedAgentKey, CreateSandbox, Event, ExecResult, Sandbox } from "./schema.js";

/** `sandbox` is an id, a name, or `last`. */
export class Sandboxes extends Resource {
  /** Makes a sandbox, and returns once it is set up. */
  create(body: CreateSandbox = {}): Promise<Sandbox> {
    return answer(this.api.POST("/v1/sandboxes", { body }));
  }

  /** Describes it, with its cost and trust score. */
  get(sandbox: string): Promise<Sandbox> {
    return answer(this.api.GET("/v1/sandboxes/{id}", at(sandbox)));
  }

  /** With `all`, the destroyed ones too. */
  list(query: { all?: boolean } = {}): Promise<Sandbox[]> {
    return answer(this.api.GET("/v1/sandboxes", { params: { query } }));
  }

  /** Holds its processes still. */
  async pause(sandbox: string): Promise<void> {
    await answer(this.api.POST("/v1/sandboxes/{id}/pause", at(sandbox)));
  }

  /** Wakes it from a pause or a stop. */
  async resume(sandbox: string): Promise<void> {
    await answer(this.api.POST("/v1/sandboxes/{id}/resume", at(sandbox)));
  }

  /** Ends its processes and keeps its files. */
  async stop(sandbox: string): Promise<void> {
    await answer(this.api.POST("/v1/sandboxes/{id}/stop", at(sandbox)));
  }

  /** Deletes it and its files. Its record stays. */
  async destroy(sandbox: string): Promise<void> {
    await answer(this.api.DELETE("/v1/sandboxes/{id}", at(sandbox)));
  }

  /** Sets the most dollars that it may spend. */
  setBudget(sandbox: string, budget: number): Promise<Sandbox> {
    return answer(this.api.PUT("/v1/sandboxes/{id}/budget", { ...at(sandbox), body: { budget } }));
  }

  /** Copies it: a microVM with its processes, a container with its files. */
  fork(sandbox: string, count = 1): Promise<Sandbox[]> {
    return answer(this.api.POST("/v1/sandboxes/{id}/fork", { ...at(sandbox), body: { count } }));
  }

  /** Makes a key that reaches only this sandbox, and whose calls pass the gate. */
  createAgentKey(sandbox: string, body: CreateAgentKey = {}): Promise<CreatedAgentKey> {
    return answer(this.api.POST("/v1/sandboxes/{id}/keys", { ...at(sandbox), body }));
  }

  /** Runs a shell line, and returns both outputs as one text. An agent's key may call this. */
  exec(sandbox: string, command: string, options: Abortable & { timeout?: number } = {}): Promise<ExecResult> {
    const { signal, timeout } = options;
    const request = { ...at(sandbox), body: { command, timeout }, signal };
    return answer(this.api.POST("/v1/sandboxes/{id}/exec", request), signal);
  }

  /** Runs a shell line, or a list of words that no shell sees, and returns its exact bytes. */
  run(sandbox: string, command: string | string[], options: ProcessOptions & GatherOptions = {}): Promise<Completed> {
    return gather(this.stream(sandbox, command, options), options);
  }

  /** As `run`, but yields output as it comes, and last the exit. Leaving the loop kills the program. */
  stream(sandbox: string, command: string | string[], options: ProcessOptions = {}): AsyncGenerator<Report> {
    const argv = typeof command === "string" ? ["sh", "-c", command] : command;
    const { env, cwd, user, timeoutMs } = options;
    return spawn(this.connection.server(), sandbox, { argv, env, cwd, user, timeout_ms: timeoutMs }, options);
  }

  /** Follows it through its sessions until it is destroyed, from the first or from `session`. */
  async *events(
    sandbox: string,
    { signal, ...query }: Abortable & { session?: string; after_seq?: number } = {},
  ): AsyncGenerator<Event> {
    const params = { path: { id: sandbox }, query };
    yield* events(chunks(this.api.GET("/v1/sandboxes/{id}/events", { params, signal, parseAs: "stream" }), signal));
  }
}
