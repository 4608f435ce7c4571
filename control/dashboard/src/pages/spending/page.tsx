import type { VNode } from "preact";

import { useQuery } from "../../api/query";
import { dollars, printable } from "../../ui/format";
import { Card, Page } from "../../ui/layout";
import { Empty, Loaded, Notice } from "../../ui/states";
import { Table } from "../../ui/table";
import { Choice, useChoice } from "../parts/filters";
import { Chart, folded, Swatch } from "./chart";
import { Cap, Costs } from "./figures";
import { periodsOf, RANGES } from "./periods";
import { type Split, split, SPLITS, sum } from "./split";

export function SpendingPage(): VNode {
  const [range, by] = [useChoice("range", RANGES), useChoice("by", SPLITS)];
  const query = useQuery(`${range} ${by}`, () => split(periodsOf(range), by), 60_000);
  return (
    <Page
      title="Spending"
      lead="What your sandboxes cost, or for an owner the account's. Days are in UTC."
      actions={
        <>
          <Choice label="Split" name="by" of={SPLITS} />
          <Choice label="Range" name="range" of={RANGES} />
        </>
      }
    >
      <Loaded query={query}>
        {(spent) => (
          <>
            <div class="stats">
              <Costs of={spent.total} />
              <Cap of={spent.cap} />
            </div>
            {spent.notice && <Notice text={spent.notice} />}
            {spent.series.length ? (
              <>
                <Card title="Over time">
                  <Chart periods={spent.periods} series={folded(spent.series)} />
                </Card>
                <BySeries title={SPLITS[by]} {...spent} />
                <ByPeriod {...spent} />
              </>
            ) : (
              <Card>
                <Empty title="Nothing was spent in this range">
                  The <a href="#/estimator">estimator</a> says what some work would cost.
                </Empty>
              </Card>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}

const LISTED = 50;

function BySeries({ title, series, total }: Split & { title: string }): VNode {
  return (
    <Card title={title} flush>
      <Table
        rows={folded(series, LISTED).map((it, rank) => ({ ...it, rank }))}
        keyOf={(it) => it.rank}
        empty={null}
        columns={[
          {
            title: "Name",
            cell: ({ rank, name, href }) => (
              <>
                <Swatch rank={rank} />{" "}
                {href ? <a href={href}>{printable(name)}</a> : printable(name)}
              </>
            ),
          },
          {
            title: "Share",
            cell: (it) => `${((100 * it.cost) / total.total_cost).toFixed(1)}%`,
            numeric: true,
          },
          { title: "Cost", cell: (it) => dollars(it.cost), numeric: true },
        ]}
      />
    </Card>
  );
}

function ByPeriod({ periods, series }: Split): VNode {
  const totalAt = (n: number) => sum(series.map((it) => it.costs[n] ?? 0));
  return (
    <Card title="By period" flush>
      <Table
        rows={[...periods.keys()].filter(totalAt).reverse()}
        keyOf={(n) => n}
        empty={null}
        columns={[
          { title: "Period", cell: (n) => <strong class="figure">{periods[n]?.label}</strong> },
          ...folded(series).map(({ name, costs }) => ({
            // A guest names its model, at any length.
            title: printable(name.length > 28 ? `${name.slice(0, 27)}…` : name),
            cell: (n: number) => !!costs[n] && dollars(costs[n]),
            numeric: true,
          })),
          { title: "Total", cell: (n) => <strong>{dollars(totalAt(n))}</strong>, numeric: true },
        ]}
      />
    </Card>
  );
}
