/** One stage of a run, with its attempts. */

import type { VNode } from "preact";

import type { Attempt, Run, StageRun } from "../../../schema";
import { answer, api } from "../../api/client";
import { useQuery } from "../../api/query";
import { dollars, duration, printable, printableLines } from "../../ui/format";
import { Card, Facts } from "../../ui/layout";
import { link } from "../../ui/location";
import { Trust, When } from "../../ui/marks";
import { Loaded } from "../../ui/states";
import { Decide } from "../parts/decide";
import { Output } from "../parts/values";
import { TYPES } from "./graph";
import { Progress } from "./runs";

const STAGE = "/v1/pipelines/{id}/runs/{run}/stages/{name}";

interface StageProps {
  run: Run;
  stage: StageRun;
}

function paramsOf({ run, stage }: StageProps) {
  return { path: { id: run.pipeline_id, run: run.id, name: stage.name } };
}

export function DecideStage(props: StageProps): VNode {
  const params = paramsOf(props);
  return (
    <Decide
      what={`${props.stage.name} of ${props.run.pipeline_name}`}
      refusal="Reject"
      approve={(body) => api.POST(`${STAGE}/approve`, { params, body })}
      refuse={(body) => api.POST(`${STAGE}/reject`, { params, body })}
    />
  );
}

export function Stage({ run, stage }: StageProps): VNode {
  const ended = stage.attempts.filter((attempt) => attempt.ended_at).length;
  const outputs = useQuery(
    `${run.id}/${stage.name}/${ended}`,
    () => answer(api.GET(`${STAGE}/output`, { params: paramsOf({ run, stage }) })),
    0,
  );
  const isWaiting = stage.status === "waiting";
  return (
    <Card title={`Stage ${printable(stage.name)}`} actions={<Progress of={stage.status} />}>
      <div class="stack">
        {stage.detail && <p class="message">{printableLines(stage.detail)}</p>}
        <Facts
          of={{
            Type: TYPES[stage.type],
            After: stage.depends_on.join(", "),
            "Decided by": stage.decided_by,
            [isWaiting ? "Expires" : "Next attempt"]: stage.due_at && <When at={stage.due_at} />,
          }}
        />
        {isWaiting && <DecideStage run={run} stage={stage} />}
        {stage.attempts.toReversed().map((attempt) => (
          <section key={attempt.number} class="stack attempt">
            <AttemptFacts attempt={attempt} most={stage.max_attempts} />
            {attempt.ended_at && (
              <Loaded query={outputs}>
                {(all) => (
                  <Output text={all.find((it) => it.attempt === attempt.number)?.output ?? ""} />
                )}
              </Loaded>
            )}
          </section>
        ))}
      </div>
    </Card>
  );
}

function AttemptFacts({ attempt, most }: { attempt: Attempt; most: number }): VNode {
  const { session_id, sandbox_id, started_at, ended_at } = attempt;
  return (
    <>
      <div class="row">
        <h3>
          Attempt {attempt.number} of {most}
        </h3>
        <Progress of={attempt.status} />
        {session_id && <a href={link`/sessions/${session_id}`}>Replay</a>}
        {sandbox_id && !ended_at && <a href={link`/sandboxes/${sandbox_id}`}>Watch</a>}
      </div>
      <Facts
        of={{
          Started: <When at={started_at} />,
          Took: ended_at && duration(Date.parse(ended_at) - Date.parse(started_at)),
          "Exit code": attempt.exit_code,
          Score: attempt.score,
          Cost: attempt.cost != null && dollars(attempt.cost),
          "Lowest trust": attempt.trust != null && <Trust score={attempt.trust} />,
          Task: attempt.task_id,
          Error: attempt.error,
        }}
      />
    </>
  );
}
