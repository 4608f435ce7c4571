import type { VNode } from "preact";

import { dollars, printable } from "../../ui/format";
import type { Period } from "./periods";
import { type Series, sum } from "./split";

const COLOURS = 6;
const LABELS = 4;

/** At most so many series, of which the last stands for all that are left. */
export function folded(series: Series[], most = COLOURS): Series[] {
  if (series.length <= most) return series;
  const rest = series.slice(most - 1);
  const costs = rest[0]?.costs.map((_, n) => sum(rest.map((it) => it.costs[n] ?? 0))) ?? [];
  const others = { key: "", name: `${rest.length} others`, cost: sum(costs), costs };
  return [...series.slice(0, most - 1), others];
}

function colour(rank: number) {
  return `var(--series-${Math.min(rank + 1, COLOURS)})`;
}

export function Swatch({ rank }: { rank: number }): VNode {
  return <span class="swatch" style={{ background: colour(rank) }} />;
}

/** Round sums from 0 up to `most` or just past it. */
function ticksTo(most: number): number[] {
  const least = Math.max(most / 4, 0.0001);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((it) => it * power >= least) ?? 10);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, n) => n * step);
}

export function Chart({ periods, series }: { periods: Period[]; series: Series[] }): VNode {
  const totals = periods.map((_, n) => sum(series.map((it) => it.costs[n] ?? 0)));
  const ticks = ticksTo(Math.max(...totals));
  const height = (cost = 0) => `${(100 * cost) / (ticks.at(-1) ?? 1)}%`;
  const every = Math.ceil(periods.length / LABELS);
  return (
    <div class="stack">
      <div class="chart" role="img" aria-label="Spending over time. The tables have its figures.">
        <div class="axis">
          {ticks.map((tick) => (
            <small>{dollars(tick)}</small>
          ))}
        </div>
        <div class="bars" style={{ backgroundSize: `100% ${height(ticks[1])}` }}>
          {periods.map(({ label }, n) => (
            <div title={`${label}: ${dollars(totals[n] ?? 0)}`}>
              {series.map(({ name, costs }, rank) => (
                <div
                  title={`${label}, ${printable(name)}: ${dollars(costs[n] ?? 0)}`}
                  style={{ height: height(costs[n]), background: colour(rank) }}
                />
              ))}
              {(periods.length - 1 - n) % every === 0 && <small>{label.split(/\s–/)[0]}</small>}
            </div>
          ))}
        </div>
      </div>
      <div class="legend">
        {series.map(({ name }, rank) => (
          <span class="clipped">
            <Swatch rank={rank} /> {printable(name)}
          </span>
        ))}
      </div>
    </div>
  );
}
