import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { counted, printable, printableLines } from "../ui/format";
import { Card } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { type Blobs, useSettled } from "./blobs";
import { said, type Turn, turnOf } from "./conversation";
import { EventLink } from "./event-link";
import { fields, list, shortened, text } from "./fields";
import type { Moment } from "./moment";
import { lastUpTo } from "./recording";

/** Of one turn. The guest wrote the prompt, and can make it any size. */
const [MAX_PARTS, MAX_CHARS] = [100, 100_000];
/** How many more pieces of a prompt each press shows. */
const PAGE = 50;

export function ModelPanel({ moment }: { moment: Moment }): VNode {
  const { recording, entry, request, blobs } = moment;
  const asker = recording.numbered(request?.data.llm_call);
  const call = asker ?? lastUpTo(recording.calls, entry.position);
  if (!call) {
    return (
      <Card title="Model">
        <Empty title="No model has been called yet" />
      </Card>
    );
  }
  const hash = text(call.data.blob);
  const note = (
    <small>
      {asker ? "Asked for in" : "Latest call,"} <EventLink to={call} moment={moment} />
    </small>
  );
  return (
    <Card title="Model" flush actions={note}>
      <p class="caption">
        <small>{printable(call.detail)}</small>
      </p>
      {hash ? (
        <Exchange key={hash} blobs={blobs} hash={hash} />
      ) : (
        <Empty title="Its prompt was not recorded" />
      )}
    </Card>
  );
}

/** An agent repeats its whole history in each prompt, so at first only the newest piece is shown. */
function Exchange({ blobs, hash }: { blobs: Blobs; hash: string }): VNode {
  const [wanted, setWanted] = useState(1);
  const exchange = useSettled(`${hash} ${wanted}`, async () => {
    const { prompt, reply } = fields(await blobs.json(hash));
    const pieces = await Promise.all(
      list(prompt)
        .slice(-wanted)
        .map((it) => blobs.json(text(it))),
    );
    const hidden = list(prompt).length - pieces.length;
    const turns = [...pieces.map(turnOf), { speaker: "reply", parts: said(reply) }];
    return (
      <div class="conversation">
        {hidden > 0 && (
          <button class="quiet" onClick={() => setWanted(wanted + PAGE)}>
            {counted(hidden, "earlier part")} of the prompt
          </button>
        )}
        {turns.map((turn, index) => (
          <Said turn={turn} isReply={index === pieces.length} />
        ))}
      </div>
    );
  });
  return <Loaded query={exchange}>{(it) => it}</Loaded>;
}

function Said({ turn, isReply }: { turn: Turn; isReply: boolean }): VNode {
  const parts = turn.parts.slice(0, MAX_PARTS);
  const omitted = turn.parts.length - parts.length;
  return (
    <div class={isReply ? "turn reply" : "turn"}>
      <h3>{printable(shortened(turn.speaker, 40))}</h3>
      <div>
        {parts.map(({ tool, text }) => {
          const shown = printableLines(shortened(text, Math.floor(MAX_CHARS / parts.length)));
          if (!tool) return <p class="message">{shown}</p>;
          return (
            <pre>
              <strong>{printable(shortened(tool, 100))}</strong> {shown}
            </pre>
          );
        })}
        {omitted > 0 && <small>And {counted(omitted, "more part")}.</small>}
      </div>
    </div>
  );
}
