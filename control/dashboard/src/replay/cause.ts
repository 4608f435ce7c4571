/**
 * Finds the call to a model that asked for an event. The record has what a model asked for and what
 * then happened, and no link between them, so the two are matched by their text.
 */

import { fields, list, text } from "./fields";
import { countUpTo, type Entry, lineage, type Recording } from "./recording";

/** How many of the tools that were asked for, on each side of an event, are tried. */
const NEARBY = 16;

/** The model's request for a tool, if one fits. */
export function requestBehind(recording: Recording, entry: Entry): Entry | undefined {
  if (entry.event.type === "tool_call" && !entry.data.via) return entry;
  if (entry.lane === "LLM") return undefined;
  // A command says more of why a file changed than the file's name does.
  const deeds = [...lineage(entry.command).map((it) => it.start), entry];
  for (const deed of deeds) {
    const request = requestsNear(recording, deed).find((it) => fits(it, deed));
    if (request) return request;
  }
  return undefined;
}

/** The likeliest first. */
function requestsNear(recording: Recording, deed: Entry): Entry[] {
  const passed = countUpTo(recording.requests, deed.position);
  const earlier = recording.requests.slice(Math.max(passed - NEARBY, 0), passed).reverse();
  // An agent may start on a tool while the reply still streams, and so before it is recorded.
  const streaming = recording.requests.slice(passed, passed + NEARBY).filter((request) => {
    const call = recording.numbered(request.data.llm_call);
    return call && call.time - (call.event.duration_ms ?? 0) < deed.time;
  });
  return [...streaming, ...earlier.filter((it) => it.data.llm_call === earlier[0]?.data.llm_call)];
}

function fits(request: Entry, deed: Entry): boolean {
  const asked = strings(request.data.arguments);
  const { argv, path, to, via } = deed.data;
  if (via) return asked.length > 0 && asked.join() === strings(deed.data.arguments).join();
  if (path) {
    const target = text(to ?? path);
    return asked.some((it) => target === it || target.endsWith(`/${it.replace(/^\.\//, "")}`));
  }
  const line = unquoted(list(argv).map(text).join(" "));
  return (
    line.trim() !== "" && asked.map(unquoted).some((it) => line.includes(it) || it.includes(line))
  );
}

/** Agents wrap and quote a command in their own ways. The spaces keep a match to whole words. */
function unquoted(line: string): string {
  return ` ${line.replace(/['"\\]/g, "").trim()} `;
}

function strings(input: unknown): string[] {
  const values = Object.values(fields(input));
  return values
    .map((it) => text(it) || list(it).map(text).join(" "))
    .filter((it) => it.trim().length > 1);
}
