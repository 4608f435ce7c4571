/** Runs as a list, and the button that starts one. */

import type { VNode } from "preact";

import type { Pipeline, Run } from "../../../schema";
import { answer, api, byId } from "../../api/client";
import { useQuery } from "../../api/query";
import { Ask } from "../../ui/actions";
import { Field, type Filled } from "../../ui/form";
import { dollars, duration, printable } from "../../ui/format";
import { Card } from "../../ui/layout";
import { go, link } from "../../ui/location";
import { Badge, type Tone, toneOf, When } from "../../ui/marks";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { Choice, Pager, useChoice, useOffset } from "../parts/filters";

const STATUSES = {
  all: "All",
  running: "Running",
  paused: "Paused",
  succeeded: "Succeeded",
  failed: "Failed",
  canceled: "Canceled",
};

export function runLink(run: Run): string {
  return link`/pipelines/${run.pipeline_id}/runs/${run.id}`;
}

/** A sandbox that runs is well, but a stage that runs has yet to succeed. */
export function progressTone(status: string): Tone {
  if (status === "pending") return "plain";
  return status === "running" ? "busy" : toneOf(status);
}

export function Progress({ of }: { of: string }): VNode {
  return <Badge tone={progressTone(of)}>{of.replaceAll("_", " ")}</Badge>;
}

const COLUMNS: Column<Run>[] = [
  {
    title: "Run",
    cell: (run) => (
      <a href={runLink(run)}>
        {printable(run.pipeline_name)} <span class="mono">{run.id.slice(0, 8)}</span>
      </a>
    ),
  },
  { title: "Status", cell: (run) => <Progress of={run.status} /> },
  {
    title: "Stages passed",
    cell: ({ stages }) =>
      `${stages.filter((it) => it.status === "succeeded").length} of ${stages.length}`,
  },
  { title: "Trigger", cell: (run) => run.trigger },
  { title: "Started", cell: (run) => <When at={run.created_at} /> },
  {
    title: "Took",
    cell: (run) => run.duration_ms != null && duration(run.duration_ms),
    numeric: true,
  },
  { title: "Cost", cell: (run) => dollars(run.cost), numeric: true },
];

/** One pipeline's, or every pipeline's. */
export function Runs({ pipeline }: { pipeline?: string }): VNode {
  const [status, offset] = [useChoice("status", STATUSES), useOffset()];
  const query = { status: status === "all" ? undefined : status, offset };
  const runs = useQuery(JSON.stringify([pipeline, query]), () =>
    pipeline
      ? answer(api.GET("/v1/pipelines/{id}/runs", { params: { path: { id: pipeline }, query } }))
      : answer(api.GET("/v1/runs", { params: { query } })),
  );
  const empty = <Empty title={offset ? "No more runs" : `No ${query.status ?? ""} runs`} />;
  return (
    <Card title="Runs" flush actions={<Choice label="Status" name="status" of={STATUSES} />}>
      <Loaded query={runs}>
        {(rows) => (
          <>
            <Table rows={rows} keyOf={(run) => run.id} columns={COLUMNS} empty={empty} />
            <Pager shown={rows.length} />
          </>
        )}
      </Loaded>
    </Card>
  );
}

function pairs(filled: Filled, name: string): Record<string, string> {
  const lines = filled.exact(name).match(/\S.*/g) ?? [];
  const split = (line: string) => {
    const at = line.indexOf("=");
    if (at < 1) throw new Error(`the line "${line}" has no name; write NAME=VALUE`);
    return [line.slice(0, at), line.slice(at + 1)] as const;
  };
  return Object.fromEntries(lines.map(split));
}

export function StartRun({ pipeline, look }: { pipeline: Pipeline; look?: "primary" }): VNode {
  const start = async (filled: Filled) => {
    const body = {
      repo: filled.text("repo"),
      repo_secret: filled.text("secret"),
      branch: filled.text("branch"),
      budget: filled.number("budget"),
      env: pairs(filled, "env"),
      variables: pairs(filled, "state"),
      trigger: "dashboard",
    };
    go(runLink(await answer(api.POST("/v1/pipelines/{id}/runs", { ...byId(pipeline.id), body }))));
  };
  return (
    <Ask label="Start a run" title={`Run ${pipeline.name}`} look={look} onSubmit={start}>
      <p class="muted">Its stages use your secrets. Each field is optional.</p>
      <Field label="Repository" name="repo" placeholder="https://" />
      <div class="fields">
        <Field label="Branch" name="branch" />
        <Field label="Secret for cloning" name="secret" />
        <Field label="Budget in dollars" name="budget" type="number" />
      </div>
      <div class="fields">
        <Field label="Variables" name="env" type="lines" placeholder="NAME=VALUE" />
        <Field label="State" name="state" type="lines" placeholder="KEY=VALUE" />
      </div>
    </Ask>
  );
}
