import type { VNode } from "preact";

import type { Persona } from "../../../schema";
import { answer, api } from "../../api/client";
import { useQuery } from "../../api/query";
import { Ask } from "../../ui/actions";
import { Field, type Filled } from "../../ui/form";
import { printable } from "../../ui/format";
import { Card, Page, Tabs } from "../../ui/layout";
import { go, link } from "../../ui/location";
import { Spent, Status, Trust } from "../../ui/marks";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { Choice, useChoice } from "../parts/filters";
import { OrgChart } from "./chart";
import { Terms, termsOf } from "./terms";

const TABS: [string, string][] = [
  ["List", "#/personas"],
  ["Org chart", "#/personas?view=chart"],
];
const VIEWS = { list: "List", chart: "Org chart" };
const REACH = { current: "Current", all: "Offboarded too" };

const COLUMNS: Column<Persona>[] = [
  {
    title: "Persona",
    cell: (it) => (
      <>
        <a href={link`/personas/${it.id}`}>{printable(it.name)}</a>
        <div class="muted">{printable(it.job_title)}</div>
      </>
    ),
  },
  { title: "Status", cell: (it) => <Status of={it.status} /> },
  { title: "Tier", cell: (it) => it.autonomy },
  { title: "Trust", cell: (it) => it.trust_score != null && <Trust score={it.trust_score} /> },
  { title: "Shifts", cell: (it) => it.shift_count, numeric: true },
  { title: "Cost", cell: (it) => <Spent cost={it.cost} budget={it.budget} />, numeric: true },
];

export function Personas(): VNode {
  const [view, all] = [useChoice("view", VIEWS), useChoice("show", REACH) === "all"];
  const query = useQuery(`personas ${String(all)}`, () =>
    answer(api.GET("/v1/personas", { params: { query: { all } } })),
  );
  const empty = (
    <Empty title="No personas yet">
      Hire one by hand, or from a <a href="#/roles">role</a>.
    </Empty>
  );
  const shown = (staff: Persona[]) =>
    view === "chart" && staff.length ? (
      <OrgChart staff={staff} />
    ) : (
      <Table rows={staff} keyOf={(it) => it.id} columns={COLUMNS} empty={empty} />
    );
  return (
    <Page
      title="Personas"
      lead="Agents whose identity, budget and record outlast their sandboxes."
      actions={
        <>
          {view === "list" && <Choice label="Which personas" name="show" of={REACH} />}
          <Hire staff={query.data ?? []} />
        </>
      }
    >
      <Tabs of={TABS} current={VIEWS[view]} />
      <Card flush>
        <Loaded query={query}>{shown}</Loaded>
      </Card>
    </Page>
  );
}

async function hire(filled: Filled) {
  const harness = {
    agent: filled.text("agent"),
    command: filled.text("command"),
    model: filled.text("model"),
    instructions: filled.text("instructions"),
  };
  const body = { ...termsOf(filled), name: filled.text("name"), harness };
  go(link`/personas/${(await answer(api.POST("/v1/personas", { body }))).id}`);
}

function Hire({ staff }: { staff: Persona[] }): VNode {
  return (
    <Ask label="Hire" title="Hire a persona" look="primary" onSubmit={hire}>
      <Field label="Name" name="name" required />
      <Terms initial={{}} staff={staff} />
      <div class="fields">
        <Field
          label="Agent"
          name="agent"
          suggestions={["claude-code"]}
          hint="Only claude-code is held to its tier."
        />
        <Field label="Model" name="model" placeholder="The agent's own" />
      </div>
      <Field
        label="Command"
        name="command"
        hint="Instead of an agent. It finds its task in CAGED_TASK."
      />
      <Field label="Instructions" name="instructions" type="lines" />
    </Ask>
  );
}
