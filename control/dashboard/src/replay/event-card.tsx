import type { ComponentChildren, VNode } from "preact";
import { useState } from "preact/hooks";

import { Copy, Dialog } from "../ui/actions";
import { printable, printableLines } from "../ui/format";
import { Badge } from "../ui/marks";
import { EventLink, hrefOf } from "./event-link";
import { shortened } from "./fields";
import type { Moment } from "./moment";
import { outcome } from "./narration";

/** The event at the playhead, and links to what led to it. */
export function EventCard({
  moment,
  children,
}: {
  moment: Moment;
  children?: ComponentChildren;
}): VNode {
  const { entry, request } = moment;
  const { event, command } = entry;
  const [showsJson, setShowsJson] = useState(false);
  const isStart = command?.start === entry;
  const runner = isStart ? command.parent : command;
  return (
    <section class="card event" aria-label="Event">
      <div>
        <p class="clipped" title={printable(entry.detail)}>
          <Badge tone={entry.isProblem ? "bad" : "plain"}>{printable(entry.label)}</Badge>{" "}
          <span class="mono">{printable(entry.detail)}</span>
        </p>
        <small class="clipped">
          <span>
            #{event.sequence} from the {printable(event.source)},{" "}
            {new Date(entry.time).toLocaleTimeString()}
          </span>
          {isStart && command.end && (
            <EventLink to={command.end} moment={moment}>
              {printable(outcome(command.end.data))}
            </EventLink>
          )}
          {request && request !== entry && (
            <EventLink to={request} moment={moment}>
              asked for by the model
            </EventLink>
          )}
          {runner && (
            <EventLink to={runner.start} moment={moment}>
              in {printable(shortened(runner.line, 60))}
            </EventLink>
          )}
        </small>
      </div>
      <div class="row">
        <button onClick={() => setShowsJson(true)}>JSON</button>
        <Copy text={() => new URL(hrefOf(entry), location.href).href}>Copy link</Copy>
        {children}
      </div>
      {showsJson && (
        <Dialog title={`Event ${event.sequence}`} onClose={() => setShowsJson(false)}>
          <form class="form" method="dialog">
            <pre>{printableLines(JSON.stringify(event, null, 2))}</pre>
            <button>Close</button>
          </form>
        </Dialog>
      )}
    </section>
  );
}
