/** Requests. The compiler checks each path, parameter and body against the OpenAPI document. */

import { setTimeout as sleep } from "node:timers/promises";

import createClient, { type Client } from "openapi-fetch";
import * as undici from "undici";

import { CagedError, disconnection, refusal } from "./errors.js";
import type { paths } from "./schema.js";
import type { Server } from "./server.js";

const POLL_MS = 250;

export interface Abortable {
  signal?: AbortSignal;
}

export class Connection {
  readonly api: Client<paths>;
  readonly #server: Server;

  constructor(server: Server) {
    this.#server = server;
    // Node's own fetch gives up after five minutes, but a command or an approval may take any time.
    const dispatcher = new undici.Agent({ headersTimeout: 0, bodyTimeout: 0 });
    const fetch = (request: Request): Promise<unknown> => undici.fetch(request as unknown as undici.Request, { dispatcher });
    this.api = createClient<paths>({
      baseUrl: server.url,
      headers: server.headers,
      redirect: "manual",
      fetch: fetch as (request: Request) => Promise<Response>,
      Request: undici.Request as unknown as typeof Request,
    });
    this.api.use({
      onRequest({ params }) {
        Object.values(params.path ?? {}).forEach(segment);
      },
      async onResponse({ response }) {
        if (!response.ok) throw refusal(response.status, await response.text());
      },
    });
  }

  /** A function, so that printing a client shows no key. */
  server(): Server {
    return this.#server;
  }
}

/** A group of operations. */
export class Resource {
  protected readonly connection: Connection;
  protected readonly api: Client<paths>;

  constructor(connection: Connection) {
    this.connection = connection;
    this.api = connection.api;
  }
}

/** Makes a name one segment of a path, whatever it holds. */
export function segment(name: unknown): string {
  if (typeof name === "number" || (typeof name === "string" && !["", ".", ".."].includes(name))) {
    return encodeURIComponent(name);
  }
  throw new CagedError(`${JSON.stringify(name)} names nothing; give an id or a name`);
}

/** The parameters of a route that names one thing. */
export function at(id: string): { params: { path: { id: string } } } {
  return { params: { path: { id } } };
}

export async function answer<T>(request: Promise<{ data?: T }>, signal?: AbortSignal): Promise<T> {
  try {
    return (await request).data as T;
  } catch (error) {
    throw disconnection(error, signal);
  }
}

export async function* chunks(
  request: Promise<{ data?: ReadableStream<Uint8Array> | null }>,
  signal?: AbortSignal,
): AsyncGenerator<Uint8Array> {
  try {
    yield* (await request).data ?? [];
  } catch (error) {
    throw disconnection(error, signal);
  }
}

export async function poll<T>(get: () => Promise<T>, isDone: (it: T) => boolean, signal?: AbortSignal): Promise<T> {
  for (;;) {
    signal?.throwIfAborted();
    const latest = await get();
    if (isDone(latest)) return latest;
    await sleep(POLL_MS);
  }
}
