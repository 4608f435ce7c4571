/** One inbox for all that waits for a person. */

import type { VNode } from "preact";

import type { Approval, Run, RunStatus, StageRun } from "../../schema";
import { answer, api, byId } from "../api/client";
import { useQuery } from "../api/query";
import { printable, printableLines } from "../ui/format";
import { Card, Facts, Page } from "../ui/layout";
import { link } from "../ui/location";
import { Badge, Trust, When } from "../ui/marks";
import { Empty, Loaded, Notice } from "../ui/states";
import { Decide } from "./parts/decide";
import { PAGE } from "./parts/filters";
import { Values } from "./parts/values";
import { runLink } from "./pipelines/runs";
import { DecideStage } from "./pipelines/stage";

interface Waiting {
  calls: Approval[];
  stages: { run: Run; stage: StageRun }[];
  hasMore: boolean;
}

export async function waiting(): Promise<Waiting> {
  const runs = (status: RunStatus) =>
    answer(api.GET("/v1/runs", { params: { query: { status } } }));
  // A run is not paused while another of its stages runs.
  const [calls, ...lists] = await Promise.all([
    answer(api.GET("/v1/approvals")),
    runs("paused"),
    runs("running"),
  ]);
  const stages = [...new Map(lists.flat().map((run) => [run.id, run])).values()]
    .sort((a, b) => a.created_at.localeCompare(b.created_at))
    .flatMap((run) => run.stages.map((stage) => ({ run, stage })))
    .filter(({ stage }) => stage.status === "waiting");
  return { calls, stages, hasMore: lists.some((list) => list.length === PAGE) };
}

export function Approvals(): VNode {
  return (
    <Page title="Approvals" lead="Calls to tools, and stages of pipelines, that wait for a person.">
      <Loaded query={useQuery("approvals", waiting, 2000)}>
        {({ calls, stages, hasMore }) => (
          <>
            {calls.map((call) => (
              <WaitingCall key={call.id} call={call} />
            ))}
            {stages.map((it) => (
              <WaitingStage key={`${it.run.id}/${it.stage.name}`} {...it} />
            ))}
            {hasMore && <Notice text="older runs may wait too; they appear as you answer these" />}
            {!calls.length && !stages.length && (
              <Card>
                <Empty title="Nothing waits for you">
                  A call waits here when its tier or the <a href="#/policy">policy</a> asks about
                  it, and so does a stage of the type <code>await_approval</code>.
                </Empty>
              </Card>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

function WaitingCall({ call }: { call: Approval }): VNode {
  const id = call.sandbox_id;
  const { data: sandbox } = useQuery(id, () => answer(api.GET("/v1/sandboxes/{id}", byId(id))), 0);
  const name = sandbox?.name ?? id;
  return (
    <Card title={printable(call.tool)} actions={<Badge>tool call</Badge>}>
      <div class="stack">
        <Facts
          of={{
            Sandbox: (
              <span class="row">
                <a href={link`/sandboxes/${id}`}>{printable(name)}</a>
                {sandbox && <Trust score={sandbox.trust_score} />}
              </span>
            ),
            Rule: call.rule,
            Asked: <When at={call.created_at} />,
            Expires: <When at={call.expires_at} />,
          }}
        />
        <Values of={call.arguments} />
        <Decide
          what={`${call.tool} in ${name}`}
          refusal="Deny"
          approve={(body) => api.POST("/v1/approvals/{id}/approve", { ...byId(call.id), body })}
          refuse={(body) => api.POST("/v1/approvals/{id}/deny", { ...byId(call.id), body })}
        />
      </div>
    </Card>
  );
}

function WaitingStage({ run, stage }: { run: Run; stage: StageRun }): VNode {
  return (
    <Card
      title={printable(`${run.pipeline_name}: ${stage.name}`)}
      actions={<Badge>pipeline stage</Badge>}
    >
      <div class="stack">
        {stage.detail && <p class="message">{printableLines(stage.detail)}</p>}
        <Facts
          of={{
            Run: <a href={runLink(run)}>{run.id.slice(0, 8)}</a>,
            Repository: run.input.repo,
            Branch: run.input.branch,
            Commit: run.input.commit,
            Started: <When at={run.created_at} />,
            Expires: stage.due_at && <When at={stage.due_at} />,
          }}
        />
        <DecideStage run={run} stage={stage} />
      </div>
    </Card>
  );
}
