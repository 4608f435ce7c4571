/** Follows the record, through lost connections and restarts of the server. */

import { createParser } from "eventsource-parser";

import type { Event } from "../../schema";
import { api, Refused } from "./client";
import { sleep } from "./connection";
import { chunks } from "./progress";

type Route = "/v1/sessions/{id}/events" | "/v1/sandboxes/{id}/events";

/** Hands each event over once, in order. It returns after the last, or when `signal` aborts. */
export async function follow(
  route: Route,
  id: string,
  take: (events: Event[]) => void,
  signal: AbortSignal,
): Promise<void> {
  let last: Event | undefined;
  while (!signal.aborted) {
    // A browser has six connections to a server, for all of its tabs.
    const hidden = new AbortController();
    const release = () => document.hidden && hidden.abort();
    document.addEventListener("visibilitychange", release);
    try {
      if (document.hidden) throw new Error("out of view");
      const { response } = await api.GET(route, {
        params: { path: { id }, query: { session: last?.session_id, after_seq: last?.sequence } },
        parseAs: "stream",
        signal: AbortSignal.any([signal, hidden.signal]),
      });
      const hasEnded = await read(response, (events) => {
        last = events.at(-1);
        take(events);
      });
      if (hasEnded) return;
    } catch (error) {
      if (error instanceof Refused && error.problem.status < 500) throw error;
    } finally {
      document.removeEventListener("visibilitychange", release);
    }
    await sleep(1000);
  }
}

/** Whether the stream came to its end, and was not cut. */
async function read(response: Response, take: (events: Event[]) => void): Promise<boolean> {
  const messages: { event?: string; data: string }[] = [];
  const parser = createParser({ onEvent: (message) => messages.push(message) });
  for await (const text of chunks(response)) {
    parser.feed(text);
    const batch = messages.splice(0);
    const hasEnded = batch.at(-1)?.event === "end";
    if (hasEnded) batch.pop();
    if (batch.length) take(batch.map((message) => JSON.parse(message.data) as Event));
    if (hasEnded) return true;
  }
  return false;
}
