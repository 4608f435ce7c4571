import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";

import { printable } from "../ui/format";
import { Card } from "../ui/layout";
import { Empty } from "../ui/states";
import { Diff } from "./diff";
import { EventLink } from "./event-link";
import { type Change, hasText } from "./file-history";
import type { Moment } from "./moment";
import { countWhile, type Entry, lineage, type Recording } from "./recording";

/** The list is made for each step of the playhead, so it looks at no more than these. */
const [MAX_FILES, MAX_SCANNED] = [100, 5000];

/** The latest change to each file, the newest first. */
function latestOfEach(changes: Change[]): Change[] {
  const found = new Map<string, Change>();
  for (const change of changes.toReversed()) {
    if (hasText(change) && !found.has(change.path)) found.set(change.path, change);
    if (found.size === MAX_FILES) break;
  }
  return [...found.values()];
}

/** What the event changed, and what else has changed so far. A command's changes count from its start. */
function changesAt({ files }: Recording, entry: Entry): { own: Change[]; earlier: Change[] } {
  const upTo = (position: number) =>
    countWhile(files.changes, (it) => it.entry.position <= position);
  const between = (from: number, to: number) =>
    files.changes.slice(Math.max(from, to - MAX_SCANNED), to);
  const { command } = entry;
  let own = [files.of(entry)].filter((it) => it !== undefined);
  if (entry.event.type === "command" && command && !command.output.length) {
    const during = between(upTo(command.start.position), upTo(command.end?.position ?? Infinity));
    const made = during.filter((it) => lineage(it.entry.command).includes(command));
    own = made.some(hasText) ? latestOfEach(made) : made.slice(-1);
  }
  const earlier = latestOfEach(between(0, upTo(entry.position)));
  return { own, earlier: earlier.filter((it) => !own.some(({ path }) => path === it.path)) };
}

export function FilesPanel({ moment }: { moment: Moment }): VNode {
  const { recording, entry, blobs } = moment;
  const known = recording.entries.length;
  // eslint-disable-next-line react-hooks/exhaustive-deps -- A live recording grows in place.
  const { own, earlier } = useMemo(() => changesAt(recording, entry), [recording, entry, known]);
  // A file that was chosen stays, so that it can be watched through time.
  const [chosen, choose] = useState("");
  // Laying a hundred options out at each step would slow the playhead.
  const [isChoosing, setChoosing] = useState(false);
  const all = [...own, ...earlier];
  const change = all.find((it) => it.path === chosen) ?? all[0];
  if (!change) {
    return (
      <Card title="Files">
        <Empty title="No text file has changed yet" />
      </Card>
    );
  }

  const { step } = change;
  const verb = step.after === null ? "Removed" : step.before === null ? "Created" : "Changed";
  const other = [step.first, step.last].find((it) => it.command !== change.entry.command);
  const picker = (
    <select
      aria-label="File"
      onPointerDown={() => setChoosing(true)}
      onFocus={() => setChoosing(true)}
      onBlur={() => setChoosing(false)}
      onChange={(event) => choose(event.currentTarget.value)}
    >
      <option value="" selected={change.path !== chosen}>
        Follow the playhead
      </option>
      {all
        .filter(({ path }) => isChoosing || path === chosen)
        .map(({ path }) => (
          <option key={path} value={path} selected={path === chosen}>
            {printable(path)}
          </option>
        ))}
    </select>
  );
  return (
    <Card title="Files" flush actions={picker}>
      <p class="caption">
        <strong class="mono">{printable(change.path)}</strong>
        <small>
          {verb} {own.includes(change) ? "by this, at" : "at"}{" "}
          <EventLink to={change.entry} moment={moment} />
          {other && (
            <>
              , together with <EventLink to={other} moment={moment} />
            </>
          )}
          {step.origin && `, by a rename of ${printable(step.origin)}`}
        </small>
      </p>
      {hasText(change) ? (
        <Diff blobs={blobs} step={step} />
      ) : (
        <Empty title="Its contents were not kept">
          Only those of small text files in the workspace are, and of no sensitive one.
        </Empty>
      )}
    </Card>
  );
}
