/** Pairs each change to a file with its contents, which the record learns a moment later. */

import { text } from "./fields";
import type { Entry } from "./recording";

/** Contents that have not come after this long were not kept. */
const PENDING_MS = 1000;

/** A blob's hash, null if there was no such file, and undefined if the record does not say. */
export type Contents = string | null | undefined;

/** The step between two versions. Changes that came too fast for the recorder share one. */
export interface Step {
  before: Contents;
  after: Contents;
  first: Entry;
  last: Entry;
  /** The file that `before` is of, if it was renamed to this one. */
  origin?: string;
}

export interface Change {
  path: string;
  /** The event that began it. */
  entry: Entry;
  step: Step;
}

/** Whether there is a diff to show. Folders, binaries and passing temporary files have none. */
export function hasText({ step: { before, after } }: Change): boolean {
  return Boolean(after) || (after === null && Boolean(before));
}

/** A file or a folder. They form a tree, so that a folder's rename takes its files along. */
interface Node {
  change?: Change;
  children?: Map<string, Node>;
}

export class FileHistory {
  readonly changes: Change[] = [];
  private root: Node = {};
  private readonly byEntry = new Map<Entry, Change>();

  /** The change that an event is part of. */
  of(entry: Entry): Change | undefined {
    return this.byEntry.get(entry);
  }

  /** A restore changes any file, and records none. */
  forget(): void {
    this.root = {};
  }

  add(entry: Entry): void {
    const { operation, path, to, blob } = entry.data;
    if (operation === "create") this.create(entry, text(path));
    if (operation === "write") this.begin(entry, text(path));
    if (operation === "delete") this.remove(entry, text(path));
    if (operation === "rename") this.rename(entry, text(path), text(to));
    if (operation === "content") this.keep(entry, text(path), text(blob));
  }

  private create(entry: Entry, path: string): void {
    const last = this.node(path).change?.step;
    // Git and some editors replace a file by deleting it first.
    if (last?.after === null && last.last.command === entry.command && isRecent(last, entry)) {
      last.after = undefined;
      this.begin(entry, path);
    } else {
      this.node(path).change = undefined;
      this.begin(entry, path).before = null;
    }
  }

  private remove(entry: Entry, path: string): void {
    this.begin(entry, path).after = null;
    this.node(path).children = undefined;
  }

  private rename(entry: Entry, path: string, to: string): void {
    const { children, change } = this.node(path);
    const moved = change?.step.after;
    this.remove(entry, path);
    this.node(to).children = children;
    const step = this.begin(entry, to);
    if (moved && !step.before) [step.before, step.origin] = [moved, path];
  }

  private keep(entry: Entry, path: string, blob: string): void {
    const { change } = this.node(path);
    if (change && change.step.after === undefined) {
      change.step.after = blob;
      this.byEntry.set(entry, change);
    } else if (change?.step.after !== blob) {
      // Writes within a second are one event, so this is all that tells of the change.
      entry.isMinor = entry.command?.isTransfer;
      this.begin(entry, path).after = blob;
    }
  }

  private begin(entry: Entry, path: string): Step {
    const node = this.node(path);
    const last = node.change?.step;
    const isPending = last && last.after === undefined && isRecent(last, entry);
    const step = isPending
      ? last
      : { before: last?.after, after: undefined, first: entry, last: entry };
    if (!node.change || !isPending || step.last.command !== entry.command) {
      node.change = { path, entry, step };
      this.changes.push(node.change);
    }
    step.last = entry;
    this.byEntry.set(entry, node.change);
    return step;
  }

  private node(path: string): Node {
    let node = this.root;
    for (const name of path.split("/")) {
      node.children ??= new Map();
      const child = node.children.get(name) ?? {};
      node.children.set(name, child);
      node = child;
    }
    return node;
  }
}

function isRecent(step: Step, entry: Entry): boolean {
  return entry.time - step.last.time < PENDING_MS;
}
