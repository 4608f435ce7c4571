/**
 * Finds the call to a model that asked for an event. The record has what a model asked for and what
 * then happened, and no link between them, so the two are matched by their text. In doubt there is
 * no match, so that a model is not blamed for what a person did.
 */

import { fields, list, text } from "./fields";
import { countUpTo, type Entry, lineage, type Recording } from "./recording";

/** How many of the tools that were asked for, on each side of an event, are tried. */
const NEARBY = 16;
/** How many programs, or calls, may lie between a request and what answers it. */
const MAX_BETWEEN = 200;

/** The model's request for a tool, if one fits. */
export function requestBehind(recording: Recording, entry: Entry): Entry | undefined {
  if (entry.event.type === "tool_call" && !entry.data.via) return entry;
  if (entry.lane === "LLM") return undefined;
  // A command says more of why a file changed than the file's name does.
  for (const { start } of lineage(entry.command)) {
    const request = openRequests(recording, start).find((it) => isFirstToRun(recording, it, start));
    if (request) return request;
  }
  return openRequests(recording, entry).find((it) => names(it, entry));
}

function between(entries: Entry[], from: Entry, to: Entry): Entry[] | undefined {
  const [first, end] = [countUpTo(entries, from.position), countUpTo(entries, to.position - 1)];
  return end - first > MAX_BETWEEN ? undefined : entries.slice(first, end);
}

/** Those whose results their model had not yet been sent. */
function openRequests(recording: Recording, deed: Entry): Entry[] {
  const passed = countUpTo(recording.requests, deed.position);
  return recording.requests.slice(Math.max(passed - NEARBY, 0), passed + NEARBY).filter((it) => {
    const call = recording.numbered(it.data.llm_call);
    // An agent may start on a tool while the reply still streams, and so before it is recorded.
    if (!call || call.time - (call.event.duration_ms ?? 0) > deed.time) return false;
    // Between turns, it may also ask a smaller model something else.
    return between(recording.calls, call, deed)?.every(
      ({ data }) => data.model !== call.data.model,
    );
  });
}

function isFirstToRun(recording: Recording, request: Entry, start: Entry): boolean {
  const { command, cmd, commands } = fields(request.data.arguments);
  const script = words(command ?? cmd ?? commands);
  // A shell that is already running starts each part of a script, and never the whole.
  const parts = [script, ...script.split(/[;|&\n]+/, NEARBY)].map(unquoted);
  const runs = ({ data }: Entry, part: string, index: number) => {
    const line = unquoted(words(data.argv));
    return part.trim() !== "" && (index ? line === part : line.includes(part));
  };
  const rivals = between(recording.starts, request, start);
  return parts.some(
    (part, index) => runs(start, part, index) && rivals?.every((it) => !runs(it, part, index)),
  );
}

/** Whether the request is this call through the gate, or is for this file. */
function names(request: Entry, { data }: Entry): boolean {
  const asked = request.data.arguments;
  if (data.via) {
    const isSameTool = text(request.data.tool).endsWith(text(data.tool));
    const given = fields(data.arguments);
    const isGiven = ([key, it]: [string, unknown]) =>
      JSON.stringify(it) === JSON.stringify(given[key]);
    return isSameTool && Object.entries(fields(asked)).every(isGiven);
  }
  const onlyLooks = /read|view|list|search|grep|glob/i.test(text(request.data.tool));
  if (!data.path || (onlyLooks && data.operation !== "read")) return false;
  const target = text(data.to ?? data.path);
  const paths = Object.values(fields(asked)).map((it) => text(it).replace(/^\.?\//, ""));
  return paths.some((it) => it && target.endsWith(`/${it}`));
}

function words(value: unknown): string {
  return text(value) || list(value).map(text).join(" ");
}

/** Agents wrap and quote a command in their own ways. The spaces keep a match to whole words. */
function unquoted(line: string): string {
  return ` ${line.replace(/['"\\]/g, "").trim()} `;
}
