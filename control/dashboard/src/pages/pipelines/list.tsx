import type { VNode } from "preact";

import type { Pipeline } from "../../../schema";
import { answer, api } from "../../api/client";
import { useQuery } from "../../api/query";
import { printable } from "../../ui/format";
import { Card, Page } from "../../ui/layout";
import { link } from "../../ui/location";
import { When } from "../../ui/marks";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { Runs, StartRun } from "./runs";

const COLUMNS: Column<Pipeline>[] = [
  {
    title: "Pipeline",
    cell: (it) => (
      <>
        <a href={link`/pipelines/${it.id}`}>{printable(it.name)}</a>
        <div class="muted">{printable(it.description ?? "")}</div>
      </>
    ),
  },
  { title: "Stages", cell: (it) => it.stages.length, numeric: true },
  { title: "Version", cell: (it) => it.version, numeric: true },
  { title: "Changed", cell: (it) => <When at={it.updated_at} /> },
  { title: "", cell: (it) => <StartRun pipeline={it} /> },
];

export function Pipelines(): VNode {
  const query = useQuery("pipelines", () => answer(api.GET("/v1/pipelines")));
  const empty = (
    <Empty title="No pipelines yet">
      Save one with <code>caged pipeline create -f FILE</code>.
    </Empty>
  );
  return (
    <Page title="Pipelines" lead="Graphs of stages, each command in a sandbox of its own.">
      <Card flush>
        <Loaded query={query}>
          {(rows) => <Table rows={rows} keyOf={(it) => it.id} columns={COLUMNS} empty={empty} />}
        </Loaded>
      </Card>
      <Runs />
    </Page>
  );
}
