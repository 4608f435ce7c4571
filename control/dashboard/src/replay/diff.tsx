import { structuredPatch } from "diff";
import type { VNode } from "preact";

import { count, printableLines } from "../ui/format";
import { Empty, Loaded } from "../ui/states";
import { type Blobs, useSettled } from "./blobs";
import { shortened } from "./fields";
import type { Step } from "./file-history";

const [MAX_LINES, MAX_LINE_LENGTH] = [2000, 2000];
/** Past this, two versions are shown as wholly different. */
const PATIENCE_MS = 200;

interface Line {
  kind: "added" | "removed" | "same" | "gap";
  number?: number;
  text: string;
}

function whole(contents: string, kind: Line["kind"]): Line[] {
  const lines = contents ? contents.replace(/\n$/, "").split("\n") : [];
  return lines.map((text, index) => ({ kind, number: index + 1, text }));
}

function compare(before: string, after: string): Line[] {
  const patch = structuredPatch("", "", before, after, "", "", {
    context: 3,
    timeout: PATIENCE_MS,
  });
  if (!patch) return [...whole(before, "removed"), ...whole(after, "added")];
  return patch.hunks.flatMap((hunk, index) => {
    let [old, current] = [hunk.oldStart, hunk.newStart];
    const lines = hunk.lines.map((line): Line => {
      const [sign, text] = [line.charAt(0), line.slice(1)];
      if (sign === "+") return { kind: "added", number: current++, text };
      if (sign === "-") return { kind: "removed", number: old++, text };
      if (sign !== " ") return { kind: "gap", text };
      old++;
      return { kind: "same", number: current++, text };
    });
    return index ? [{ kind: "gap" as const, text: "⋯" }, ...lines] : lines;
  });
}

export function Diff({ blobs, step: { before, after } }: { blobs: Blobs; step: Step }): VNode {
  const lines = useSettled(`${String(before)} ${String(after)}`, async () => {
    const [old = "", current = ""] = await Promise.all(
      [before, after].map(async (it) => (it ? blobs.text(it) : "")),
    );
    return <Lines of={before === undefined ? whole(current, "same") : compare(old, current)} />;
  });
  return (
    <>
      {before === undefined && (
        <small class="aside">The record has no earlier version to compare.</small>
      )}
      <Loaded query={lines}>{(it) => it}</Loaded>
    </>
  );
}

function Lines({ of: lines }: { of: Line[] }): VNode {
  if (!lines.length) return <Empty title="No line changed" />;
  return (
    <div class="diff">
      {lines.slice(0, MAX_LINES).map(({ kind, number, text }) => {
        const Tag = kind === "added" ? "ins" : kind === "removed" ? "del" : "span";
        return (
          <div class={kind} data-line={number}>
            <Tag>{printableLines(shortened(text.replace(/\r$/, "␍"), MAX_LINE_LENGTH))}</Tag>
          </div>
        );
      })}
      {lines.length > MAX_LINES && (
        <small class="aside">And {count(lines.length - MAX_LINES)} more lines.</small>
      )}
    </div>
  );
}
