import type { VNode } from "preact";

import type { Alert } from "../../../schema";
import { answer, api, byId } from "../../api/client";
import { useQuery } from "../../api/query";
import { Action } from "../../ui/actions";
import { printable } from "../../ui/format";
import { Card } from "../../ui/layout";
import { link } from "../../ui/location";
import { Status, When } from "../../ui/marks";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { Choice, Pager, useChoice, useOffset } from "../parts/filters";
import { AlertsFrame } from "./frame";

const STATES = { open: "Open", resolved: "Resolved", muted: "Muted", all: "All" };
const LIMIT = 25;

const COLUMNS: Column<Alert>[] = [
  {
    title: "Alert",
    cell: (alert) => (
      <>
        <strong>{printable(alert.title)}</strong>
        <div class="muted">{printable(alert.message)}</div>
      </>
    ),
  },
  { title: "Severity", cell: (alert) => <Status of={alert.severity} /> },
  { title: "Raised", cell: (alert) => <When at={alert.created_at} /> },
  {
    title: "Where",
    cell: ({ sandbox_id, session_id }) => (
      <span class="row">
        {sandbox_id ? <a href={link`/sandboxes/${sandbox_id}`}>Sandbox</a> : "The account"}
        {session_id && <a href={link`/sessions/${session_id}`}>Session</a>}
      </span>
    ),
  },
  {
    title: "",
    cell: ({ id, state }) => (
      <>
        {state !== "open" && <Status of={state} />}
        {state !== "resolved" && (
          <Action run={() => api.POST("/v1/alerts/{id}/resolve", byId(id))} done="Resolved">
            Resolve
          </Action>
        )}
      </>
    ),
  },
];

export function RaisedAlerts(): VNode {
  const [state, offset] = [useChoice("state", STATES), useOffset()];
  const query = { state: state === "all" ? undefined : state, offset, limit: LIMIT };
  const page = useQuery(`${state} ${offset}`, () =>
    answer(api.GET("/v1/alerts", { params: { query } })),
  );
  const empty = (
    <Empty title={offset ? "No more alerts" : `No ${query.state ?? ""} alerts`}>
      The <a href="#/alerts/rules">rules</a> watch budgets, costs, errors, silence and trust.
    </Empty>
  );
  return (
    <AlertsFrame tab="Raised">
      <Card title="Newest first" flush actions={<Choice label="State" name="state" of={STATES} />}>
        <Loaded query={page}>
          {({ alerts, total }) => (
            <>
              <Table rows={alerts} keyOf={(alert) => alert.id} columns={COLUMNS} empty={empty} />
              <Pager shown={alerts.length} size={LIMIT} total={total} />
            </>
          )}
        </Loaded>
      </Card>
    </AlertsFrame>
  );
}
