import type { VNode } from "preact";
import { useMemo, useRef } from "preact/hooks";

import { printable } from "../ui/format";
import { useSize } from "../ui/size";
import { shortened } from "./fields";
import { drawMarks, LANE_HEIGHT, RULER_HEIGHT, xOf } from "./marks";
import { type Lane, LANES } from "./narration";
import type { Player } from "./player";
import { countUpTo } from "./recording";
import { panned, zoomed } from "./view";

/** A press this near to a mark, in pixels, is a press on it. */
const SNAP = 6;
const HEIGHT = RULER_HEIGHT + LANES.length * LANE_HEIGHT;

export function Timeline({ player }: { player: Player }): VNode {
  const { recording, listed, view, position, entry, hiddenLanes } = player;
  const track = useRef<HTMLDivElement>(null);
  const { width } = useSize(track);
  const { from, span } = view;
  const marks = useMemo(
    () => drawMarks(recording, listed, { from, span, width }),
    [recording, listed, from, span, width],
  );

  const pointed = (event: MouseEvent) => {
    const box = track.current?.firstElementChild?.getBoundingClientRect() ?? new DOMRect();
    const share = Math.min(Math.max((event.clientX - box.left) / width, 0), 1);
    const lane = LANES[Math.floor((event.clientY - box.top - RULER_HEIGHT) / LANE_HEIGHT)];
    return { at: from + share * span, lane };
  };
  const snapped = ({ at, lane }: { at: number; lane?: Lane }) => {
    const reach = (SNAP * span) / width;
    const near = listed.slice(countUpTo(listed, at - reach), countUpTo(listed, at + reach));
    const places = near.filter((it) => it.lane === lane).map((it) => it.position);
    return places.sort((a, b) => Math.abs(a - at) - Math.abs(b - at))[0] ?? at;
  };
  const wheel = (event: WheelEvent) => {
    event.preventDefault();
    const sideways = event.shiftKey ? event.deltaX + event.deltaY : event.deltaX;
    player.setView(
      Math.abs(sideways) >= Math.abs(event.deltaY)
        ? panned(view, (sideways * span) / width, recording.length)
        : zoomed(view, 2 ** (-event.deltaY / 200), pointed(event).at, recording.length),
    );
  };

  return (
    <div class="timeline">
      <div class="lanes">
        {LANES.map((lane) => (
          <button
            data-lane={lane}
            aria-pressed={!hiddenLanes.includes(lane)}
            onClick={() => player.toggleLane(lane)}
          >
            {lane}
          </button>
        ))}
      </div>
      <div
        class="track"
        ref={track}
        role="slider"
        tabIndex={0}
        aria-label="Playhead"
        aria-valuemin={1}
        aria-valuemax={recording.entries.length}
        aria-valuenow={entry.event.sequence}
        aria-valuetext={printable(shortened(`${entry.label} ${entry.detail}`, 100))}
        onWheel={wheel}
        onPointerDown={(event) => {
          event.currentTarget.setPointerCapture(event.pointerId);
          player.moveTo(snapped(pointed(event)));
        }}
        onPointerMove={(event) => {
          if (event.currentTarget.hasPointerCapture(event.pointerId))
            player.moveTo(pointed(event).at);
        }}
      >
        <svg width="100%" height={HEIGHT} aria-hidden="true">
          {marks}
        </svg>
        <div class="playhead" style={{ translate: `${xOf(position, { from, span, width })}px` }} />
      </div>
    </div>
  );
}
