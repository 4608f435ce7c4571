/** A session's replay, from the server. */

import type { VNode } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";

import type { Session } from "../../schema";
import { answer, api, byId, download } from "../api/client";
import { follow } from "../api/events";
import { useQuery } from "../api/query";
import { Blobs } from "../replay/blobs";
import { Recording } from "../replay/recording";
import { Replay, summary } from "../replay/replay";
import { Ask } from "../ui/actions";
import { Field } from "../ui/form";
import { count } from "../ui/format";
import { Page } from "../ui/layout";
import { link } from "../ui/location";
import { Status } from "../ui/marks";
import { Loaded, Loading, Notice } from "../ui/states";
import { ForkAt } from "./fork";

/** All events are held in the page, at about a kilobyte each. */
const MAX_EVENTS = 500_000;
const REDRAW_MS = 200;
const PARENT: [string, string] = ["Sessions", "#/sessions"];

export function SessionPage({ id }: { id: string }): VNode {
  const query = useQuery(id, () => answer(api.GET("/v1/sessions/{id}", byId(id))));
  const session = query.data;
  if (!session) {
    return (
      <Page title={id} parent={PARENT}>
        <Loaded query={query}>{() => null}</Loaded>
      </Page>
    );
  }
  const actions = (
    <>
      <a class="button" href={link`/sandboxes/${session.sandbox_id}`}>
        Sandbox
      </a>
      <Export id={session.id} />
    </>
  );
  const badges = <Status of={session.status} />;
  return (
    <Page
      fills
      title={session.name ?? session.id}
      parent={PARENT}
      badges={badges}
      lead={summary(session)}
      actions={actions}
    >
      <Followed key={session.id} session={session} />
    </Page>
  );
}

function Followed({ session }: { session: Session }): VNode {
  const { id } = session;
  const [recording] = useState(() => new Recording());
  const [expected] = useState(Math.min(Math.max(session.event_count, 1), MAX_EVENTS));
  const [known, setKnown] = useState(0);
  const [error, setError] = useState<Error>();
  const blobs = useMemo(() => blobsOf(id), [id]);

  useEffect(() => {
    const left = new AbortController();
    const redraw = () => setKnown(recording.entries.length);
    const timer = setInterval(redraw, REDRAW_MS);
    const take: Parameters<typeof follow>[2] = (events) => {
      for (const event of events) recording.add(event);
      if (recording.entries.length >= MAX_EVENTS) left.abort();
    };
    follow("/v1/sessions/{id}/events", id, take, left.signal).then(redraw, setError);
    return () => {
      left.abort();
      clearInterval(timer);
    };
  }, [id, recording]);

  if (error) return <Notice tone="bad" text={error.message} />;
  if (known < expected)
    return <Loading what={`Loading event ${count(known)} of ${count(expected)}`} />;
  return (
    <>
      {known >= MAX_EVENTS && (
        <Notice
          text={`only the first ${count(known)} events are shown; \`caged replay\` has all`}
        />
      )}
      <Replay
        session={session}
        recording={recording}
        blobs={blobs}
        actions={(entry) => <ForkAt session={id} sequence={entry.event.sequence} />}
      />
    </>
  );
}

function blobsOf(id: string): Blobs {
  return new Blobs(async (hash) => {
    const options = { params: { path: { id, hash } }, parseAs: "stream" } as const;
    const { response } = await api.GET("/v1/sessions/{id}/blobs/{hash}", options);
    return new Uint8Array(await response.arrayBuffer());
  });
}

function Export({ id }: { id: string }): VNode {
  const save = (format = "html") =>
    download(`/v1/sessions/${id}/export?format=${format}`, `${id}.${format}`);
  return (
    <Ask
      label="Export"
      title="Export this session"
      onSubmit={(filled) => save(filled.text("format"))}
    >
      <Field
        label="Format"
        name="format"
        hint="Whoever gets the file can read all that it holds, prompts included."
        options={[
          ["html", "This replay, as one HTML file"],
          ["cast", "The terminal, as an asciinema cast"],
          ["jsonl", "JSON Lines, for caged verify"],
        ]}
      />
    </Ask>
  );
}
