import type { VNode } from "preact";

import type { Decide as Decision } from "../../../schema";
import { Ask } from "../../ui/actions";
import { Field } from "../../ui/form";

interface DecideProps {
  /** What is decided on, as it follows a verb. */
  what: string;
  refusal: "Deny" | "Reject";
  approve: (body: Decision) => Promise<unknown>;
  refuse: (body: Decision) => Promise<unknown>;
}

/** Both answers go through a dialog, since a list that polls can move under the pointer. */
export function Decide({ what, refusal, approve, refuse }: DecideProps): VNode {
  const answers = [
    ["Approve", "primary", approve],
    [refusal, "danger", refuse],
  ] as const;
  return (
    <div class="row">
      {answers.map(([label, look, send]) => (
        <Ask
          label={label}
          look={look}
          title={`${label} ${what}?`}
          onSubmit={(filled) => send({ reason: filled.text("reason") })}
        >
          <Field label="Reason" name="reason" hint="Optional. It is kept with your name." />
        </Ask>
      ))}
    </div>
  );
}
