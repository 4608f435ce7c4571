/** The replay in the file that `caged export` writes, which holds the session in script elements. */

import { render } from "preact";

import type { Event, Session } from "../schema";
import { Blobs } from "./replay/blobs";
import { Recording } from "./replay/recording";
import { Replay, summary } from "./replay/replay";
import { Page } from "./ui/layout";
import { Status } from "./ui/marks";
import { Empty } from "./ui/states";
import { Toasts } from "./ui/toasts";

function contents(element: Element | null): unknown {
  if (!element) throw new Error("the file lacks this part; export the session again");
  return JSON.parse(element.textContent);
}

const session = contents(document.getElementById("session")) as Session;
const recording = new Recording();
for (const batch of document.querySelectorAll("script.events")) {
  for (const event of contents(batch) as Event[]) recording.add(event);
}
const blobs = new Blobs(async (hash) => {
  const base64 = await Promise.resolve(document.getElementById(`blob-${hash}`)).then(contents);
  return Uint8Array.from(atob(base64 as string), (char) => char.charCodeAt(0));
});

render(
  <Page
    fills
    title={session.name ?? session.id}
    badges={<Status of={session.status} />}
    lead={summary(session)}
  >
    {recording.entries.length ? (
      <Replay session={session} recording={recording} blobs={blobs} />
    ) : (
      <Empty title="The session has no event" />
    )}
    <Toasts />
  </Page>,
  document.getElementById("app") ?? document.body,
);
