/** Requests. The compiler checks each path, parameter and body against the OpenAPI document. */

import { setTimeout as sleep } from "node:timers/promises";

import createClient, { type Client } from "openapi-fetch";
import * as undici from "undici";

import { CagedError, disconnection, message, refusal } from "./errors.js";
import type { paths } from "./schema.js";
import type { Server } from "./server.js";

const POLL_MS = 250;

/** A signal holds its request only weakly, so each body keeps its own, or an abort could go unheard. */
const requests = new WeakMap<object, undici.Request>();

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
    const fetch = async (request: undici.Request): Promise<undici.Response> => {
      const response = await undici.fetch(request, { dispatcher, window: null });
      if (response.body) requests.set(response.body, request);
      return response;
    };
    this.api = createClient<paths>({
      baseUrl: server.url,
      headers: server.headers,
      redirect: "manual",
      fetch: fetch as unknown as (request: Request) => Promise<Response>,
      Request: undici.Request as unknown as typeof Request,
    });
    this.api.use({
      onRequest({ params }) {
        Object.values(params.path ?? {}).forEach(segment);
      },
      async onResponse({ response, options }) {
        if (!response.ok) throw refusal(response.status, await response.text());
        if (options.parseAs !== "json" || response.status === 204) return undefined;
        // openapi-fetch would take an empty body for an answer, and throw a bare SyntaxError for a page.
        const body = await response.text();
        message(response.status, body);
        return new Response(body, { status: response.status });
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

/** Asks by the first answer's id from then on, since `last` may come to mean another. */
export async function poll<T extends { id: string }>(
  which: string,
  get: (which: string) => Promise<T>,
  isDone: (it: T) => boolean,
  signal?: AbortSignal,
): Promise<T> {
  for (;;) {
    signal?.throwIfAborted();
    const latest = await get(which);
    if (isDone(latest)) return latest;
    which = latest.id;
    await sleep(POLL_MS);
  }
}
