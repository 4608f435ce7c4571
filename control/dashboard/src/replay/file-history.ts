/** Pairs each change to a file with its contents, which the record learns a moment later. */

import { text } from "./fields";
import type { Entry } from "./recording";

/** A blob's hash, null if there was no such file, and undefined if the record does not say. */
export type Contents = string | null | undefined;

export interface Change {
  path: string;
  /** The event that began it. */
  entry: Entry;
  before: Contents;
  after: Contents;
}

/** Whether there is a diff to show. Folders, binaries and passing temporary files have none. */
export function hasText({ before, after }: Change): boolean {
  return Boolean(after) || (after === null && Boolean(before));
}

export class FileHistory {
  readonly changes: Change[] = [];
  private readonly latest = new Map<string, Change>();
  private readonly byEntry = new Map<Entry, Change>();

  /** The change that an event is part of. */
  of(entry: Entry): Change | undefined {
    return this.byEntry.get(entry);
  }

  add(entry: Entry): void {
    const { operation, blob, to } = entry.data;
    const path = text(entry.data.path);
    const last = this.latest.get(path);
    const open = last?.after === undefined ? last : undefined;

    if (operation === "delete" || operation === "rename") this.begin(entry, path).after = null;
    if (operation === "rename") this.begin(entry, text(to));
    if (operation === "create") this.begin(entry, path).before ??= null;
    if (operation === "write") {
      if (open && open.entry.command === entry.command) this.byEntry.set(entry, open);
      else this.begin(entry, path);
    }
    if (operation === "content" && (open ?? last?.after !== blob)) {
      // Writes within a second are one event, so this may be all that tells of a change.
      if (!open) entry.isMinor = false;
      const change = open ?? this.begin(entry, path);
      change.after = text(blob);
      this.byEntry.set(entry, change);
    }
  }

  private begin(entry: Entry, path: string): Change {
    const last = this.latest.get(path);
    const before = last?.after === undefined ? last?.before : last.after;
    const change: Change = { path, entry, before, after: undefined };
    this.changes.push(change);
    this.latest.set(path, change);
    this.byEntry.set(entry, change);
    return change;
  }
}
