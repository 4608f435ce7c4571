/** Spending by period and by one thing more. The server groups by only one at a time. */

import type { MonthlyCap, Spending, SpendingGroup, Totals } from "../../../schema";
import { answer, api } from "../../api/client";
import { DAY_MS, dayOf, type Period } from "./periods";
import { personaShares } from "./personas";

export const SPLITS = {
  model: "By model",
  persona: "By persona",
  sandbox: "By sandbox",
  member: "By member",
};

/** A part of one period's spending. */
export interface Share {
  key: string;
  name: string;
  href?: string;
  cost: number;
}

export interface Series extends Share {
  /** One for each period. */
  costs: number[];
}

export interface Split {
  periods: Period[];
  /** The dearest first. */
  series: Series[];
  total: Totals;
  cap?: MonthlyCap | null;
  notice?: string;
}

export function sum(numbers: number[]): number {
  return numbers.reduce((a, b) => a + b, 0);
}

function ask(query: { from?: string; to?: string; by: "day" | "model" | "sandbox" | "member" }) {
  return answer(api.GET("/v1/billing/spending", { params: { query } }));
}

function shareOf({ key, name, total_cost }: SpendingGroup): Share {
  return { key: key ?? "", name: name ?? key ?? "Compute", cost: total_cost };
}

/** Adds the same answers up that the bars are made of, so the two agree while money is spent. */
function totalOf(answers: Spending[], shape: Totals): Totals {
  const total = { ...shape };
  for (const key of Object.keys(total) as (keyof Totals)[])
    total[key] = sum(answers.map((it) => it.total[key]));
  return total;
}

/** It takes one request, and one more for each period that had any spending. */
export async function split(periods: Period[], by: keyof typeof SPLITS): Promise<Split> {
  const [from = "", to] = [periods[0]?.from, periods.at(-1)?.to];
  const daily = await ask({ from, to, by: "day" });
  const wasUsed = ({ from, to }: Period) =>
    daily.groups.some(({ key }) => key && from <= key && key <= to);
  const answers = await Promise.all(
    periods.map(async ({ from, to, label }) =>
      wasUsed({ from, to, label })
        ? ask({ from, to, by: by === "persona" ? "sandbox" : by })
        : undefined,
    ),
  );
  // A shift lasts 30 days at most.
  const personas = by === "persona" && (await personaShares(dayOf(Date.parse(from) - 30 * DAY_MS)));

  const series = new Map<string, Series>();
  answers.forEach((spending, n) => {
    const shares = spending && (personas ? personas.of(spending) : spending.groups.map(shareOf));
    for (const share of shares?.filter((it) => it.cost > 0) ?? []) {
      const it = series.get(share.key) ?? { ...share, cost: 0, costs: periods.map(() => 0) };
      it.cost += share.cost;
      it.costs[n] = (it.costs[n] ?? 0) + share.cost;
      series.set(share.key, it);
    }
  });
  return {
    periods,
    series: [...series.values()].sort((a, b) => b.cost - a.cost),
    total: totalOf(
      answers.filter((it) => !!it),
      daily.total,
    ),
    cap: daily.monthly_cap,
    notice: personas ? personas.notice : undefined,
  };
}
