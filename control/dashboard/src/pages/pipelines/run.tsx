import type { VNode } from "preact";

import type { Run, StageRun } from "../../../schema";
import { answer, api, download } from "../../api/client";
import { useQuery } from "../../api/query";
import { Action, Ask } from "../../ui/actions";
import { bytes, duration, printable } from "../../ui/format";
import { Card, Facts, Page } from "../../ui/layout";
import { link } from "../../ui/location";
import { Spent, When } from "../../ui/marks";
import { Empty, Loaded, Notice } from "../../ui/states";
import { Table } from "../../ui/table";
import { useParam } from "../parts/filters";
import { Codes } from "../parts/gate";
import { Unloaded } from "../parts/unloaded";
import { Graph } from "./graph";
import { Progress } from "./runs";
import { Stage } from "./stage";

/** The stage that most needs a look. */
function notable(stages: StageRun[]): StageRun | undefined {
  const found = ["waiting", "failed", "running", "queued"].flatMap((status) =>
    stages.filter((stage) => stage.status === status),
  );
  return found[0] ?? stages.findLast((stage) => stage.attempts.length) ?? stages[0];
}

export function RunPage({ pipeline, id }: { pipeline: string; id: string }): VNode {
  const params = { path: { id: pipeline, run: id } };
  const { data: run, error } = useQuery(
    `${pipeline}/${id}`,
    () => answer(api.GET("/v1/pipelines/{id}/runs/{run}", { params })),
    1500,
  );
  const asked = useParam("stage");
  if (!run) return <Unloaded title="Run" parent={["Pipelines", "#/pipelines"]} error={error} />;

  const chosen = run.stages.find((stage) => stage.name === asked) ?? notable(run.stages);
  const cancel = (
    <Ask
      key={run.id}
      label="Cancel the run"
      look="danger"
      title="Cancel this run?"
      onSubmit={() =>
        api.POST("/v1/pipelines/{id}/runs/{run}/cancel", {
          params: { path: { id: pipeline, run: run.id } },
        })
      }
    >
      <p>Its sandboxes are destroyed, and no further stage starts.</p>
    </Ask>
  );
  return (
    <Page
      title={`Run ${run.id.slice(0, 8)}`}
      parent={[printable(run.pipeline_name), link`/pipelines/${run.pipeline_id}`]}
      badges={<Progress of={run.status} />}
      actions={!run.ended_at && cancel}
    >
      {run.error_message && (
        <Notice tone={run.status === "failed" ? "bad" : "plain"} text={run.error_message} />
      )}
      <div class="columns">
        <Card title="Stages">
          <Graph stages={run.stages} chosen={chosen?.name} />
        </Card>
        {chosen && <Stage key={`${run.id}/${chosen.name}`} run={run} stage={chosen} />}
      </div>
      <div class="columns">
        <Details run={run} />
        <Artifacts run={run} />
      </div>
    </Page>
  );
}

function Details({ run }: { run: Run }): VNode {
  const variables = Object.entries(run.input.env ?? {}).map((pair) => pair.join("="));
  return (
    <Card title="Details">
      <Facts
        of={{
          Started: <When at={run.created_at} />,
          Took: run.duration_ms != null && duration(run.duration_ms),
          Cost: <Spent cost={run.cost} budget={run.input.budget} />,
          Trigger: run.trigger,
          Version: run.pipeline_version,
          Repository: run.input.repo,
          Branch: run.input.branch,
          Commit: run.input.commit,
          Variables: variables.length > 0 && <Codes of={variables} />,
          Unmet: run.unmet.length > 0 && <Codes of={run.unmet} />,
        }}
      />
    </Card>
  );
}

function Artifacts({ run }: { run: Run }): VNode {
  const params = { path: { id: run.pipeline_id, run: run.id } };
  const query = useQuery(run.id, () =>
    answer(api.GET("/v1/pipelines/{id}/runs/{run}/artifacts", { params })),
  );
  const folder = `/v1/pipelines/${run.pipeline_id}/runs/${run.id}/artifacts`;
  const save = (name: string) => download(`${folder}/${encodeURIComponent(name)}`, `${name}.tar`);
  return (
    <Card title="Artifacts" flush>
      <Loaded query={query}>
        {(artifacts) => (
          <Table
            rows={artifacts}
            keyOf={(it) => it.name}
            empty={<Empty title="No artifacts">They are kept for 7 days after a run ends.</Empty>}
            columns={[
              { title: "Name", cell: (it) => it.name },
              { title: "Size", cell: (it) => bytes(it.size_bytes), numeric: true },
              { title: "", cell: (it) => <Action run={() => save(it.name)}>Download</Action> },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
