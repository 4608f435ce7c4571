import type { VNode } from "preact";

import type { Session } from "../../schema";
import { count, counted, dollars, printable } from "../ui/format";
import { Card } from "../ui/layout";
import { TrustGauge } from "../ui/marks";
import { EventLink } from "./event-link";
import { fields, number, text } from "./fields";
import type { Moment } from "./moment";
import { countUpTo } from "./recording";

const MAX_VERDICTS = 50;

export function ScorePanel({ moment, session }: { moment: Moment; session: Session }): VNode {
  const { recording, entry, time } = moment;
  // Compute is billed by the second, at one rate for the whole session.
  const start = recording.timeAt(0);
  const billed = session.ended_at
    ? recording.timeAt(Infinity) - start
    : session.compute_seconds * 1000;
  const compute = session.compute_cost * Math.min((time - start) / (billed || 1), 1);
  const passed = countUpTo(recording.verdicts, entry.position);
  const verdicts = recording.verdicts.slice(Math.max(passed - MAX_VERDICTS, 0), passed).reverse();
  return (
    <Card title="Cost and trust">
      <div class="standing">
        <div>
          <strong class="figure" aria-label="Cost so far">
            {dollars(entry.llmCost + compute)}
          </strong>
          <small>
            {dollars(entry.llmCost)} for{" "}
            {counted(countUpTo(recording.calls, entry.position), "call")}, {dollars(compute)} for
            compute
          </small>
        </div>
        <TrustGauge score={entry.score} />
      </div>
      <ul class="verdicts" aria-label="Rules that moved the score">
        {verdicts.map((it) => {
          const { points, rule, target } = fields(it.data.trust);
          return (
            <li key={it.event.sequence}>
              <strong class={number(points) < 0 ? "bad" : "good"}>
                {number(points) < 0 ? "−" : "+"}
                {Math.abs(number(points))}
              </strong>
              <EventLink to={it} moment={moment}>
                {printable(text(rule))}
              </EventLink>
              <span class="muted clipped">{printable(text(target))}</span>
            </li>
          );
        })}
      </ul>
      {!passed && <small>No rule has moved the score yet.</small>}
      {passed > MAX_VERDICTS && <small>And {count(passed - MAX_VERDICTS)} earlier ones.</small>}
    </Card>
  );
}
