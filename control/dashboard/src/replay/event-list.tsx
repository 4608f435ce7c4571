import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { printable } from "../ui/format";
import { useSize } from "../ui/size";
import { Empty } from "../ui/states";
import { clock } from "./clock";
import { fields, number, shortened } from "./fields";
import type { Moment } from "./moment";
import { countUpTo, type Entry } from "./recording";

const ROW_HEIGHT = 26;
const SPARE_ROWS = 4;

/** Only the rows in view exist. */
export function EventList({ listed, moment }: { listed: Entry[]; moment: Moment }): VNode {
  const frame = useRef<HTMLDivElement>(null);
  const { height } = useSize(frame);
  const [scrolled, setScrolled] = useState(0);
  const current = countUpTo(listed, moment.entry.position) - 1;
  useLayoutEffect(() => {
    const [element, top] = [frame.current, current * ROW_HEIGHT];
    if (!element) return;
    const isInView = top >= element.scrollTop && top + ROW_HEIGHT <= element.scrollTop + height;
    if (!isInView) element.scrollTop = top - height / 2;
    setScrolled(element.scrollTop);
  }, [current, height]);

  const first = Math.max(Math.floor(scrolled / ROW_HEIGHT) - SPARE_ROWS, 0);
  const rows = listed.slice(first, first + Math.ceil(height / ROW_HEIGHT) + 2 * SPARE_ROWS);
  const start = moment.recording.timeAt(0);
  return (
    <div
      class="events"
      ref={frame}
      tabIndex={-1}
      onScroll={(event) => setScrolled(event.currentTarget.scrollTop)}
    >
      {!listed.length && (
        <Empty title="No event matches">Clear the search, or turn a lane back on.</Empty>
      )}
      <ol
        style={{ height: `${listed.length * ROW_HEIGHT}px`, paddingTop: `${first * ROW_HEIGHT}px` }}
      >
        {rows.map((entry, index) => {
          const points = number(fields(entry.data.trust).points);
          return (
            <li
              class={first + index > current ? "ahead" : undefined}
              data-lane={entry.lane}
              aria-current={first + index === current}
              onClick={() => moment.seek(entry)}
            >
              <time>{clock(entry.time - start)}</time>
              <b class={entry.isProblem ? "bad" : undefined}>{printable(entry.label)}</b>
              <span class="clipped">{printable(shortened(entry.detail, 200))}</span>
              {points !== 0 && (
                <i class={points < 0 ? "bad" : "good"}>
                  {points < 0 ? `−${-points}` : `+${points}`}
                </i>
              )}
            </li>
          );
        })}
      </ol>
    </div>
  );
}
