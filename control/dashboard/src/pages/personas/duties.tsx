/** What a persona or a role runs, may do and aims for. */

import type { VNode } from "preact";

import type { Kpi, KpiResult, Metric, RoleDefinition } from "../../../schema";
import { count, dollars } from "../../ui/format";
import { Card } from "../../ui/layout";
import { Badge } from "../../ui/marks";
import { Empty } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { GateRules } from "../parts/gate";
import { given, Values } from "../parts/values";

const plain = (value: number) => count(Math.round(value * 10) / 10);
const percent = (value: number) => `${plain(value)}%`;

const METRICS: Record<Metric, [label: string, show: (value: number) => string]> = {
  completion_rate: ["Shifts completed", percent],
  trust_score: ["Trust score", plain],
  cost_per_shift: ["Cost of a shift", dollars],
  minutes_per_shift: ["Minutes in a shift", plain],
  tokens_per_shift: ["Tokens in a shift", plain],
  approvals_per_shift: ["Approvals in a shift", plain],
  denial_rate: ["Calls denied", percent],
  tool_error_rate: ["Calls that failed", percent],
};

function target({ metric, at_least, at_most }: Kpi): string {
  const show = METRICS[metric][1];
  return [
    at_least != null && `at least ${show(at_least)}`,
    at_most != null && `at most ${show(at_most)}`,
  ]
    .filter(Boolean)
    .join(" and ");
}

const TARGET: Column<KpiResult>[] = [
  { title: "KPI", cell: ({ kpi }) => METRICS[kpi.metric][0] },
  { title: "Target", cell: ({ kpi }) => target(kpi) },
];

const RESULT: Column<KpiResult> = {
  title: "Result",
  numeric: true,
  cell: ({ kpi, value, met }) =>
    value == null ? (
      <span class="muted">Not measured yet</span>
    ) : (
      <span>
        {METRICS[kpi.metric][1](value)}{" "}
        <Badge tone={met ? "good" : "bad"}>{met ? "met" : "missed"}</Badge>
      </span>
    ),
};

export function Kpis({ of, measured }: { of: KpiResult[]; measured?: boolean }): VNode {
  return (
    <Card title="KPIs" flush>
      <Table
        rows={of}
        keyOf={(it) => of.indexOf(it)}
        columns={measured ? [...TARGET, RESULT] : TARGET}
        empty={<Empty title="No targets are set" />}
      />
    </Card>
  );
}

export function Duties(props: Pick<RoleDefinition, "harness" | "tools" | "guardrails">): VNode {
  const { harness, tools, guardrails = [] } = props;
  return (
    <>
      <Card title="Harness and tools">
        <Values of={given({ ...harness, tools: tools?.join("  ") })} />
      </Card>
      <Card title="Guardrails" flush>
        <GateRules
          rules={guardrails}
          empty={<Empty title="No guardrails">Its tier and the account's policy hold.</Empty>}
        />
      </Card>
    </>
  );
}
