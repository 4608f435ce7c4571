/** Lays out a prompt or a reply, whichever provider's format it is in. */

import { fields, list, shortened, text } from "./fields";

/** The members in which one format or another keeps what was said. */
const WITHIN =
  "choices candidates message thinking summary content parts text output tool_calls function".split(
    " ",
  );
const MAX_DEPTH = 16;

/** Words, or a call to a tool with its arguments. */
export interface Part {
  tool?: string;
  text: string;
}

export interface Turn {
  speaker: string;
  parts: Part[];
}

/** A piece of a prompt is an object with one member, which says what kind it is. */
export function turnOf(piece: unknown): Turn {
  const [kind = "", body] = Object.entries(fields(piece))[0] ?? [];
  if (kind === "settings") return { speaker: kind, parts: [{ text: JSON.stringify(body) }] };
  if (kind === "tools") return { speaker: kind, parts: [{ text: toolNames(body).join(", ") }] };
  const { role, type } = fields(body);
  return { speaker: (kind === "message" && text(role ?? type)) || kind, parts: said(body) };
}

export function said(value: unknown, depth = 0): Part[] {
  if (value == null || value === "" || depth > MAX_DEPTH) return [];
  if (typeof value === "string") return [{ text: value }];
  if (Array.isArray(value)) return value.flatMap((it) => said(it, depth + 1));
  const members = fields(value);
  const call = fields(members.functionCall ?? value);
  const input = call.input ?? call.arguments ?? call.args;
  if (text(call.name) && input !== undefined)
    return [{ tool: text(call.name), text: laidOut(input) }];
  const inner = WITHIN.filter((key) => key in members).map((key) => members[key]);
  // Such as a picture.
  if (!inner.length) return [{ text: shortened(JSON.stringify(value), 200) }];
  return said(inner, depth + 1);
}

/** One argument to a line, with text as it was written and not as JSON spells it. */
function laidOut(input: unknown): string {
  try {
    const parsed: unknown = typeof input === "string" ? JSON.parse(input) : input;
    const lines = Object.entries(fields(parsed)).map(
      ([key, it]) => `${key}: ${text(it) || JSON.stringify(it)}`,
    );
    return lines.join("\n") || JSON.stringify(parsed);
  } catch {
    return text(input);
  }
}

function toolNames(tools: unknown): string[] {
  return list(tools).flatMap((tool) => {
    const { function: inner, functionDeclarations: many = [inner ?? tool] } = fields(tool);
    return list(many).map((it) => text(fields(it).name ?? fields(it).type));
  });
}
