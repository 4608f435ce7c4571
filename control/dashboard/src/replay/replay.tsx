/** The replay itself. It asks no server for anything, and so also works in an exported file. */

import type { ComponentChildren, VNode } from "preact";

import type { Session } from "../../schema";
import { counted, dollars, printable } from "../ui/format";
import { Card } from "../ui/layout";
import type { Blobs } from "./blobs";
import { requestBehind } from "./cause";
import { Controls } from "./controls";
import { EventCard } from "./event-card";
import { EventList } from "./event-list";
import { FilesPanel } from "./files-panel";
import { ModelPanel } from "./model-panel";
import type { Moment } from "./moment";
import { usePlayer } from "./player";
import { type Entry, lastUpTo, type Recording } from "./recording";
import { ScorePanel } from "./score-panel";
import { ScreenPanel } from "./screen-panel";
import { TerminalPanel } from "./terminal-panel";
import { Timeline } from "./timeline";

interface ReplayProps {
  session: Session;
  /** It must have an event. */
  recording: Recording;
  blobs: Blobs;
  /** What can be done from the event at the playhead. */
  actions?: (entry: Entry) => ComponentChildren;
}

export function Replay({ session, recording, blobs, actions }: ReplayProps): VNode {
  const player = usePlayer(recording);
  const { entry } = player;
  const moment: Moment = {
    recording,
    blobs,
    entry,
    time: recording.timeAt(player.position),
    request: requestBehind(recording, entry),
    seek: (to) => player.moveTo(to.position),
  };
  const shot = lastUpTo(recording.screens, entry.position);
  return (
    <div class="replay">
      <section class="card transport" aria-label="Timeline">
        <Controls player={player} />
        <Timeline player={player} />
      </section>
      <EventCard moment={moment}>{actions?.(entry)}</EventCard>
      <div class="side">
        <Card title="Events" flush>
          <EventList listed={player.listed} moment={moment} />
        </Card>
        <ScorePanel moment={moment} session={session} />
      </div>
      <div class="panels">
        <TerminalPanel moment={moment} />
        {shot && <ScreenPanel moment={moment} shot={shot} />}
        <FilesPanel moment={moment} />
        <ModelPanel moment={moment} />
      </div>
    </div>
  );
}

/** A line for under a session's title. */
export function summary(session: Session): string {
  const started = new Date(session.started_at).toLocaleString(undefined, {
    dateStyle: "medium",
    timeStyle: "short",
  });
  const unmetered = session.unmetered_hosts.length
    ? `, without ${session.unmetered_hosts.join(", ")}`
    : "";
  const cost = dollars(session.total_cost) + unmetered;
  const facts = [
    started,
    session.isolation,
    session.agent_type,
    session.model,
    counted(session.event_count, "event"),
    cost,
  ];
  return printable(facts.filter(Boolean).join(" · "));
}
