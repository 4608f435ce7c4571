/** Reads server-sent events. */

import { createParser, type EventSourceMessage } from "eventsource-parser";

import { Disconnected, message } from "./errors.js";
import type { Event } from "./schema.js";

export async function* events(body: AsyncIterable<Uint8Array>): AsyncGenerator<Event> {
  const messages: EventSourceMessage[] = [];
  const parser = createParser({ onEvent: (it) => messages.push(it) });
  const decoder = new TextDecoder();
  for await (const chunk of body) {
    parser.feed(decoder.decode(chunk, { stream: true }));
    for (const { event, data } of messages.splice(0)) {
      if (event === "end") return;
      yield message(200, data) as Event;
    }
  }
  throw new Disconnected("the events were cut; follow them again, with the last one's sequence as after_seq");
}
