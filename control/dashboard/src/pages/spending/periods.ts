/** Cuts a range of days into the periods of a chart's bars. Days are UTC's, as the server's are. */

export const DAY_MS = 86_400_000;

export const RANGES = {
  "30d": "Last 30 days",
  "7d": "Last 7 days",
  month: "This month",
  "13w": "Last 13 weeks",
  "12m": "Last 12 months",
};

export interface Period {
  /** The first day and the last, as in `2026-12-01`. */
  from: string;
  to: string;
  label: string;
}

const DAY = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric", timeZone: "UTC" });
const MONTH = new Intl.DateTimeFormat("en-US", {
  month: "short",
  year: "numeric",
  timeZone: "UTC",
});

export function dayOf(time: number): string {
  return new Date(time).toISOString().slice(0, 10);
}

/** The oldest first, and 31 at most. */
export function periodsOf(range: keyof typeof RANGES, now = new Date()): Period[] {
  const [year, month, date] = [now.getUTCFullYear(), now.getUTCMonth(), now.getUTCDate()];
  const last = (length: number, period: (back: number) => Period) =>
    Array.from({ length }, (_, n) => period(length - 1 - n));
  const days = (length: number) => (back: number) => {
    const to = Date.UTC(year, month, date - back * length);
    const from = to - (length - 1) * DAY_MS;
    return { from: dayOf(from), to: dayOf(to), label: DAY.formatRange(from, to) };
  };
  const months = (back: number) => {
    const from = Date.UTC(year, month - back, 1);
    const to = Math.min(Date.UTC(year, month - back + 1, 0), now.getTime());
    return { from: dayOf(from), to: dayOf(to), label: MONTH.format(from) };
  };
  if (range === "12m") return last(12, months);
  if (range === "13w") return last(13, days(7));
  return last({ "7d": 7, "30d": 30, month: date }[range], days(1));
}
