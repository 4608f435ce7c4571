import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";

import { printable } from "../ui/format";
import { Card } from "../ui/layout";
import { Empty, Notice } from "../ui/states";
import { openTerminal } from "../ui/xterm";
import type { Blobs } from "./blobs";
import { shortened } from "./fields";
import type { Moment } from "./moment";
import { outcome } from "./narration";
import { type Command, countUpTo, lastUpTo, lineage } from "./recording";
import { Screen } from "./screen";

/** A command's last output reaches the host by another way than its end does, and may trail it. */
const LAG_MS = 25;
const TRANSCRIPT_LINES = 40;
/** Of a monospaced letter, to its height. */
const LETTER_WIDTH = 0.61;

/** The terminal that the event happened on or else, if it is the latest news, the one that spoke last. */
function terminalAt({ recording, entry }: Moment): Command | undefined {
  const start = entry.command?.start ?? lastUpTo(recording.starts, entry.position);
  const own = lineage(start?.command).find((it) => it.output.length);
  const spoken = lastUpTo(recording.outputs, entry.position);
  if (own && entry.command) return own;
  return spoken && spoken.position > (start?.position ?? 0) ? spoken.command : own;
}

export function TerminalPanel({ moment }: { moment: Moment }): VNode {
  const command = terminalAt(moment);
  const note = command ? "As it looked" : "Commands with no terminal keep no output";
  return (
    <Card title="Terminal" flush actions={<small>{note}</small>}>
      {command ? (
        <Recorded blobs={moment.blobs} command={command} time={moment.time + LAG_MS} />
      ) : (
        <Transcript moment={moment} />
      )}
    </Card>
  );
}

function Recorded({
  blobs,
  command,
  time,
}: {
  blobs: Blobs;
  command: Command;
  time: number;
}): VNode {
  const frame = useRef<HTMLDivElement>(null);
  const [screen, setScreen] = useState<Screen>();
  const [error, setError] = useState<Error>();
  useEffect(() => {
    const element = frame.current;
    if (!element) return;
    const terminal = openTerminal(element, { disableStdin: true, scrollback: 0 });
    // It takes no input, so it must not hold on to the keys or the wheel.
    terminal.attachCustomKeyEventHandler(() => false);
    terminal.attachCustomWheelEventHandler(() => false);
    if (terminal.textarea) terminal.textarea.disabled = true;
    const fit = (failure?: Error) => {
      setError(failure);
      const size = Math.floor((element.clientWidth - 16) / terminal.cols / LETTER_WIDTH);
      terminal.options.fontSize = Math.min(Math.max(size, 11), 13);
      const line = (terminal.element?.offsetHeight ?? 0) / terminal.rows;
      element.scrollTop = (terminal.buffer.active.cursorY + 2) * line - element.clientHeight;
    };
    const made = new Screen(terminal, blobs, fit);
    setScreen(made);
    return () => made.close();
  }, [blobs]);
  const known = command.output.length;
  useEffect(() => screen?.show({ command, time }), [screen, command, time, known]);
  return (
    <>
      {error && <Notice tone="bad" text={error.message} />}
      <div class="console recorded" ref={frame} tabIndex={0} />
    </>
  );
}

function Transcript({ moment: { recording, entry } }: { moment: Moment }): VNode {
  const frame = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => frame.current?.scrollTo(0, frame.current.scrollHeight));
  const passed = countUpTo(recording.starts, entry.position);
  if (!passed) return <Empty title="No command has run yet" />;
  return (
    <div class="console transcript" ref={frame} tabIndex={0}>
      {recording.starts
        .slice(Math.max(passed - TRANSCRIPT_LINES, 0), passed)
        .map(({ command, detail }) => {
          const end =
            command?.end && command.end.position <= entry.position ? command.end : undefined;
          const depth = Math.min(lineage(command).length - 1, 6);
          return (
            <div
              class={command === entry.command ? "current" : undefined}
              style={{ marginLeft: `${depth * 2}ch` }}
            >
              <span class="muted">$ </span>
              {printable(shortened(detail, 300))}
              {end?.isProblem && <span class="bad"> {printable(outcome(end.data))}</span>}
            </div>
          );
        })}
    </div>
  );
}
