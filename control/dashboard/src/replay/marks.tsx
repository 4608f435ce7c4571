/** Draws events on the lanes. However many there are, each pixel is drawn once. */

import type { VNode } from "preact";

import { clock } from "./clock";
import { fields, number } from "./fields";
import { LANES } from "./narration";
import { countUpTo, countWhile, type Entry, type Recording } from "./recording";
import type { View } from "./view";

export const [RULER_HEIGHT, LANE_HEIGHT] = [22, 26];
const [MARK_WIDTH, TICK_SPACING] = [3, 130];

export interface Scale extends View {
  width: number;
}

export function xOf(position: number, { from, span, width }: Scale): number {
  return ((position - from) / span) * width;
}

/** Upright strokes, as one path. */
class Strokes {
  path = "";
  private last = -Infinity;

  constructor(private readonly height: number) {}

  add(x: number): void {
    if (x - this.last < MARK_WIDTH - 1) return;
    this.last = x;
    this.path += `M${x.toFixed(1)} ${(LANE_HEIGHT - this.height) / 2}v${this.height}`;
  }
}

/** Where the command or the call that an event ends began. */
function beginning(recording: Recording, entry: Entry): number {
  const { command, event, position, time } = entry;
  if (command?.end === entry) {
    // A shell that lasts the whole session would shade the whole lane.
    const isBackground = position - command.start.position > 0.8 * recording.length;
    return isBackground ? position : command.start.position;
  }
  if (event.type !== "llm_call") return position;
  const before = countWhile(recording.entries, (it) => it.time < time - (event.duration_ms ?? 0));
  return Math.min(
    recording.entries[before]?.position ?? 0,
    position - Math.min(event.duration_ms ?? 0, 1500),
  );
}

export function drawMarks(recording: Recording, listed: Entry[], scale: Scale): VNode {
  const lanes = LANES.map((name) => ({
    name,
    plain: new Strokes(12),
    bad: new Strokes(18),
    spans: "",
  }));
  const policy = lanes.at(-1);
  const first = countWhile(listed, (it) => it.position < scale.from);
  for (const entry of listed.slice(first, countUpTo(listed, scale.from + scale.span))) {
    const [lane, x] = [lanes[LANES.indexOf(entry.lane)], xOf(entry.position, scale)];
    if (!lane) continue;
    (entry.isProblem ? lane.bad : lane.plain).add(x);
    if (entry.data.trust)
      policy?.[number(fields(entry.data.trust).points) < 0 ? "bad" : "plain"].add(x);
    const from = Math.max(xOf(beginning(recording, entry), scale), 0);
    if (x - from > 2 * MARK_WIDTH)
      lane.spans += `M${from.toFixed(1)} ${LANE_HEIGHT / 2}H${x.toFixed(1)}`;
  }
  return (
    <g>
      {drawRuler(recording, scale)}
      {lanes.map(({ name, plain, bad, spans }, index) => (
        <g data-lane={name} transform={`translate(0 ${RULER_HEIGHT + index * LANE_HEIGHT})`}>
          <path class="rule" d={`M-8 0.5H${scale.width + 8}`} />
          <path class="spans" d={spans} />
          <path class="marks" d={plain.path} />
          <path class="marks bad" d={bad.path} />
        </g>
      ))}
    </g>
  );
}

/** Idle time is cut short, so even ticks need not be even times. */
function drawRuler(recording: Recording, scale: Scale): VNode[] {
  const ticks = Math.max(Math.floor(scale.width / TICK_SPACING), 1);
  return Array.from({ length: ticks }, (_, index) => {
    const position = scale.from + (scale.span * index) / ticks;
    const x = Math.round(xOf(position, scale)) + 0.5;
    const elapsed = recording.timeAt(position) - recording.timeAt(0);
    return (
      <g>
        <path class="rule" d={`M${x} 5V${RULER_HEIGHT}`} />
        <text x={x + 5} y={15}>
          {clock(elapsed, scale.span / ticks < 500 ? 3 : 1)}
        </text>
      </g>
    );
  });
}
