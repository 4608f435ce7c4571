import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import { Card } from "../ui/layout";
import { Loaded } from "../ui/states";
import { useSettled } from "./blobs";
import { EventLink } from "./event-link";
import { text } from "./fields";
import type { Moment } from "./moment";
import type { Entry } from "./recording";

export function ScreenPanel({ moment, shot }: { moment: Moment; shot: Entry }): VNode {
  const hash = text(shot.data.blob);
  const bytes = useSettled(hash, () => moment.blobs.bytes(hash));
  const note = (
    <small>
      After <EventLink to={shot} moment={moment} />
    </small>
  );
  return (
    <Card title="Screen" flush actions={note}>
      <Loaded query={bytes}>{(it) => <Picture bytes={it} />}</Loaded>
    </Card>
  );
}

function Picture({ bytes }: { bytes: BufferSource }): VNode {
  const [url, setUrl] = useState<string>();
  useEffect(() => {
    // The type is fixed here, so that a guest's bytes are never taken for a page.
    const made = URL.createObjectURL(new Blob([bytes], { type: "image/png" }));
    setUrl(made);
    return () => URL.revokeObjectURL(made);
  }, [bytes]);
  return <img class="screenshot" src={url} alt="The sandbox's screen" />;
}
