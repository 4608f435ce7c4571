/** Puts an event in words. They hold the guest's text, and so need `printable`. */

import type { Event } from "../../schema";
import { bytes, count, dollars, duration } from "../ui/format";
import { type Fields, fields, list, number, shortened, text } from "./fields";

export const LANES = ["Files", "Terminal", "LLM", "Policy"] as const;
export type Lane = (typeof LANES)[number];

export interface Words {
  lane: Lane;
  label: string;
  detail: string;
  /** A failure or a denial. */
  isProblem?: boolean;
  /** Left out of the list: kept contents, terminal output, a lookup's IPv6 twin, a transfer's steps. */
  isMinor?: boolean;
}

const MAX_DETAIL = 2000;

/** `command` is the line of the program that the event belongs to. */
export function describe(event: Event, command = ""): Words {
  const words = describeWhole(event, fields(event.data), command);
  return { ...words, detail: shortened(words.detail, MAX_DETAIL) };
}

function describeWhole(event: Event, data: Fields, command: string): Words {
  const raw = () => `${event.type} ${JSON.stringify(event.data)}`;
  // A client's data has whatever shape it likes, and must not pass for the host's.
  if (event.source === "client") return { lane: "Policy", label: "client", detail: raw() };
  switch (event.type) {
    case "command":
      return program(event, data, command);
    case "file_op":
      return file(data);
    case "network":
      return network(data);
    case "llm_call":
      return call(data);
    case "tool_call":
      return tool(data);
    case "desktop":
      return { lane: "Terminal", label: "screen", detail: text(data.action) };
    case "lifecycle":
      return lifecycle(data);
    case "error":
      return { lane: "Policy", label: "error", detail: text(data.message), isProblem: true };
    default:
      return { lane: "Policy", label: "other", detail: raw() };
  }
}

function quoted(word: string): string {
  if (/^[\w@%+=:,./-]+$/.test(word)) return word;
  if (word.includes("'") && !/["$`\\!]/.test(word)) return `"${word}"`;
  return `'${word.replaceAll("'", `'\\''`)}'`;
}

/** The arguments of a `start`, as a shell would take them. */
export function commandLine(data: Fields): string {
  const argv = list(data.argv).map(text);
  const line = shortened(argv.map(quoted).join(" "), MAX_DETAIL) || "(unknown)";
  // A program chooses its own `argv[0]`, so its file is named too, unless that is a usual link's.
  const [called, file] = [argv[0] ?? "", text(data.executable)].map((it) =>
    it
      .slice(it.lastIndexOf("/") + 1)
      .replace(/^[bd]ash$/, "sh")
      .replace(/\.\d+$/, ""),
  );
  return file && file !== called ? `[${text(data.executable)}] ${line}` : line;
}

/** How an `end` went. */
export function outcome(data: Fields): string {
  if (data.error) return `did not start: ${text(data.error)}`;
  if (data.timed_out) return "timed out";
  if (data.signal) return `killed by signal ${number(data.signal)}`;
  return typeof data.exit_code === "number" ? `exit ${data.exit_code}` : "not seen to end";
}

function program(event: Event, data: Fields, command: string): Words {
  const lane = "Terminal";
  if (data.phase === "start") return { lane, label: "run", detail: command };
  if (data.phase === "output") {
    return { lane, label: "output", detail: `${bytes(number(data.size))} shown`, isMinor: true };
  }
  const took = duration(event.duration_ms ?? 0);
  const hasExited = outcome(data).startsWith("exit");
  return {
    lane,
    label: hasExited ? outcome(data) : "end",
    detail: `${command}  (${hasExited ? took : `${outcome(data)}, ${took}`})`,
    isProblem: Boolean(data.exit_code) || Boolean(data.error),
  };
}

function file(data: Fields): Words {
  const [label, path] = [text(data.operation), text(data.path)];
  const counts = ["creates", "writes", "renames", "deletes"].filter((kind) => data[kind]);
  const more = counts.map((kind) => `, ${count(number(data[kind]))} ${kind}`).join("");
  const detail = label === "rename" ? `${path} → ${text(data.to)}` : path + more;
  return { lane: "Files", label, detail, isMinor: label === "content" };
}

function network(data: Fields): Words {
  const isLookup = data.protocol === "dns";
  const place = text(data.host) + (isLookup || !data.port ? "" : `:${number(data.port)}`);
  const common = { lane: "Policy", isMinor: data.query === "AAAA" } as const;
  if (data.reason) {
    const reason = text(data.reason);
    const detail = reason.startsWith(place) ? reason : `${place}: ${reason}`;
    return {
      ...common,
      label: "denied",
      detail,
      isProblem: true,
    };
  }
  const flow = `${bytes(number(data.bytes_sent))} out, ${bytes(number(data.bytes_received))} in`;
  const note = text(data.error) || (isLookup ? "" : flow) + (data.open ? ", still open" : "");
  return {
    ...common,
    label: isLookup ? "lookup" : "connect",
    detail: note ? `${place}: ${note}` : place,
  };
}

function call(data: Fields): Words {
  const tokens = `${count(number(data.tokens_in))} in, ${count(number(data.tokens_out))} out`;
  const failure = data.error ? `, failed: ${text(data.error)}` : "";
  const cost = (data.estimated ? "about " : "") + dollars(number(data.cost));
  const detail = `${text(data.model)}: ${tokens}, ${cost}${failure}`;
  return { lane: "LLM", label: "model", detail, isProblem: Boolean(data.error) };
}

function tool(data: Fields): Words {
  const asked = `${text(data.tool)} ${data.arguments ? JSON.stringify(data.arguments) : ""}`;
  if (!data.via) return { lane: "LLM", label: "asks for", detail: asked };
  const approval = fields(data.approval);
  const decider = approval.by ? ` (${text(approval.state)} by ${text(approval.by)})` : "";
  const isProblem = data.outcome === "denied";
  const rule = isProblem && !decider ? ` by ${text(data.rule)}` : "";
  const detail = `${text(data.outcome)}${decider}${rule}: ${asked}`;
  return { lane: "Policy", label: "tool", detail, isProblem };
}

function lifecycle(data: Fields): Words {
  const lane = "Policy";
  if (data.budget) {
    const { level, spent, limit } = fields(data.budget);
    const detail = `${text(level)}: ${dollars(number(spent))} of ${dollars(number(limit))}`;
    return { lane, label: "budget", detail, isProblem: level === "exhausted" };
  }
  const notes = [
    data.state,
    data.restored && `files restored from ${text(data.restored)}`,
    data.forked_from && `from ${text(data.forked_from)}`,
    data.isolation,
    data.template,
    data.network_mode &&
      ["network", data.network_mode, ...list(data.allowlist)].map(text).join(" "),
    data.autonomy && `autonomy ${text(data.autonomy)}`,
    data.reason,
  ];
  return { lane, label: "sandbox", detail: notes.filter(Boolean).map(text).join(", ") };
}
