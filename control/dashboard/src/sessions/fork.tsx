import type { VNode } from "preact";

import { answer, api, byId } from "../api/client";
import { useQuery } from "../api/query";
import { Ask } from "../ui/actions";
import { Field, type Filled } from "../ui/form";
import { go, link } from "../ui/location";
import { Loaded, Notice } from "../ui/states";

interface Place {
  session: string;
  sequence: number;
}

export function ForkAt({ session, sequence }: Place): VNode {
  const fork = async (filled: Filled) => {
    const body = { sequence, name: filled.text("name"), budget: filled.number("budget") };
    const made = await answer(api.POST("/v1/sessions/{id}/fork", { ...byId(session), body }));
    go(link`/sandboxes/${made.id}?shell=1`);
  };
  return (
    <Ask
      label="Fork from here"
      title={`Fork from event ${sequence}`}
      submit="Fork"
      look="primary"
      onSubmit={fork}
    >
      <Origin session={session} sequence={sequence} />
      <div class="fields">
        <Field label="Name" name="name" placeholder="Optional" />
        <Field
          label="Budget in dollars"
          name="budget"
          type="number"
          placeholder="Shared with the original"
        />
      </div>
    </Ask>
  );
}

/** Says which saved state the fork will have, since that is seldom of the very event. */
function Origin({ session, sequence }: Place): VNode {
  const saved = useQuery(
    session,
    async () => {
      const checkpoints = answer(api.GET("/v1/sessions/{id}/checkpoints", byId(session)));
      const all = (await Promise.all([checkpoints, answer(api.GET("/v1/snapshots"))])).flat();
      return all.filter((it) => it.session_id === session).map((it) => it.sequence ?? Infinity);
    },
    0,
  );
  return (
    <Loaded query={saved}>
      {(sequences) => {
        const nearest = Math.max(0, ...sequences.filter((it) => it <= sequence));
        if (nearest)
          return <p>The new sandbox has the files as they were saved at event {nearest}.</p>;
        return (
          <Notice text="nothing was saved by then. A checkpoint is taken before each call to a model" />
        );
      }}
    </Loaded>
  );
}
