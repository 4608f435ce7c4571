import type { VNode } from "preact";

import type { SpendingGroup } from "../../schema";
import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import { count, dollars, duration } from "../ui/format";
import { Card, Facts, Page } from "../ui/layout";
import { Badge, When } from "../ui/marks";
import { Empty, Loaded } from "../ui/states";
import { type Column, Table } from "../ui/table";
import { Cap, Costs } from "./spending/figures";

const COLUMNS: Column<SpendingGroup>[] = [
  { title: "Member", cell: (it) => it.name ?? it.key },
  { title: "Running", cell: (it) => duration(it.compute_seconds * 1000), numeric: true },
  { title: "Calls", cell: (it) => count(it.llm_calls), numeric: true },
  { title: "Tokens in", cell: (it) => count(it.tokens_in), numeric: true },
  { title: "Tokens out", cell: (it) => count(it.tokens_out), numeric: true },
  { title: "Cost", cell: (it) => dollars(it.total_cost), numeric: true },
];

function load() {
  return Promise.all([
    answer(api.GET("/v1/account")),
    answer(api.GET("/v1/billing/spending", { params: { query: { by: "member" } } })),
    answer(api.GET("/v1/sandboxes")),
  ]);
}

export function Plan(): VNode {
  const empty = <Empty title="Nothing has been used this month" />;
  return (
    <Page title="Plan and usage" lead="What has been used since this month began in UTC.">
      <Loaded query={useQuery("plan", load, 15_000)}>
        {([account, month, sandboxes]) => (
          <>
            <div class="stats">
              <Costs of={month.total} />
              <Cap of={month.monthly_cap} />
            </div>
            <Card title="Plan">
              <div class="stack">
                <Facts
                  of={{
                    Plan: <Badge tone="busy">{account.tier}</Badge>,
                    Account: account.name,
                    Created: <When at={account.created_at} />,
                    You: `${account.email}, ${account.role}`,
                    "Running or asleep": sandboxes.filter((it) =>
                      ["running", "paused"].includes(it.status),
                    ).length,
                  }}
                />
                <p class="muted">
                  A plan limits how many sandboxes run, how long each lives and how long history is
                  kept. The operator changes it with <code>caged accounts plan</code>, and no
                  payment is taken here.
                </p>
              </div>
            </Card>
            <Card title="By member" flush actions={<a href="#/spending">Spending over time</a>}>
              <Table
                rows={month.groups}
                keyOf={(it) => it.key ?? ""}
                columns={COLUMNS}
                empty={empty}
              />
            </Card>
          </>
        )}
      </Loaded>
    </Page>
  );
}
