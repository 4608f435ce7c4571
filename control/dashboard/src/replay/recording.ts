/** A session's events, indexed as they arrive so that any moment is a few lookups away. */

import type { Event } from "../../schema";
import { FileHistory } from "./file-history";
import { type Fields, fields, list, number } from "./fields";
import { commandLine, describe, type Words } from "./narration";

/** The timeline is in milliseconds, with each gap kept within these, so that no idle hour hides the work. */
const [MIN_GAP, MAX_GAP] = [10, 1500];
/** A guest can nest programs without end. */
const MAX_ANCESTORS = 64;

export interface Entry extends Words {
  event: Event;
  /** Empty for a client's event, which counts for nothing. */
  data: Fields;
  /** Milliseconds since 1970. It never runs backwards. */
  time: number;
  /** Its place on the timeline. */
  position: number;
  command?: Command;
  /** These two are as they stand after it. */
  llmCost: number;
  score: number;
}

export interface Command {
  line: string;
  start: Entry;
  end?: Entry;
  parent?: Command;
  /** What it showed, if the host put it on a terminal. */
  output: Entry[];
  /** What the times of that output count from: its start, unless that was in an earlier session. */
  outputEpoch: number;
  /** Caged ran it, to copy files in or out. */
  isTransfer: boolean;
}

/** How many of the items, which are in order, pass the test that all early ones pass. */
export function countWhile<T>(items: readonly T[], isEarly: (item: T) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (isEarly(items[middle] as T)) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** How many of the entries are at or before that place. */
export function countUpTo(entries: readonly Entry[], position: number): number {
  return countWhile(entries, (it) => it.position <= position);
}

export function lastUpTo(entries: readonly Entry[], position: number): Entry | undefined {
  return entries[countUpTo(entries, position) - 1];
}

/** The command, its parent, and so on. */
export function lineage(command: Command | undefined): Command[] {
  const found = [];
  for (let it = command; it && found.length < MAX_ANCESTORS; it = it.parent) found.push(it);
  return found;
}

export class Recording {
  readonly entries: Entry[] = [];
  readonly starts: Entry[] = [];
  readonly outputs: Entry[] = [];
  readonly calls: Entry[] = [];
  /** The tools that models asked for. */
  readonly requests: Entry[] = [];
  readonly screens: Entry[] = [];
  readonly verdicts: Entry[] = [];
  readonly files = new FileHistory();

  get length(): number {
    return this.entries.at(-1)?.position ?? 0;
  }

  /** Events are numbered from 1, without gaps. */
  numbered(sequence: unknown): Entry | undefined {
    return this.entries[number(sequence) - 1];
  }

  /** The time at a place on the timeline, which may lie between two events. */
  timeAt(position: number): number {
    const passed = countUpTo(this.entries, position);
    const [before, after] = [this.entries[passed - 1], this.entries[passed]];
    if (!before || !after) return (before ?? after)?.time ?? 0;
    const share = (position - before.position) / (after.position - before.position);
    return before.time + share * (after.time - before.time);
  }

  add(event: Event): void {
    const last = this.entries.at(-1);
    const isClients = event.source === "client";
    const data = isClients ? {} : fields(event.data);
    const time =
      isClients && last ? last.time : Math.max(Date.parse(event.timestamp), last?.time ?? 0);
    const line = data.phase === "start" ? commandLine(data) : undefined;
    const command = this.numbered(data.start ?? data.command)?.command;
    const verdict = fields(data.trust);
    const entry: Entry = {
      ...describe(event, line ?? command?.line),
      event,
      data,
      time,
      position: last ? last.position + Math.min(Math.max(time - last.time, MIN_GAP), MAX_GAP) : 0,
      command,
      llmCost: (last?.llmCost ?? 0) + (event.type === "llm_call" ? number(data.cost) : 0),
      score: data.trust ? number(verdict.score) : (last?.score ?? 100),
    };
    if (line) {
      entry.command = {
        line,
        start: entry,
        parent: this.numbered(data.parent)?.command,
        output: [],
        outputEpoch: time,
        isTransfer: data.exempt === "transfer",
      };
    }
    if (!isClients) this.index(entry);
    this.entries.push(entry);
  }

  private index(entry: Entry): void {
    const { event, data, command } = entry;
    // The command that the host asked for stands for the whole transfer.
    if (command?.isTransfer && event.source !== "host") entry.isMinor = true;
    if (data.restored) this.files.forget();
    if (data.trust) {
      entry.isMinor = false;
      this.verdicts.push(entry);
    }
    if (event.type === "llm_call") this.calls.push(entry);
    if (event.type === "tool_call" && !data.via) this.requests.push(entry);
    if (event.type === "desktop" && data.blob) this.screens.push(entry);
    if (event.type === "file_op") this.files.add(entry);
    if (event.type !== "command" || !command) return;
    if (data.phase === "start" && !entry.isMinor) this.starts.push(entry);
    if (data.phase === "end") command.end = entry;
    if (data.phase === "output") {
      const latest = number(list(list(data.timing).at(-1))[0]);
      command.outputEpoch = Math.min(command.outputEpoch, entry.time - latest);
      command.output.push(entry);
      this.outputs.push(entry);
    }
  }
}
