/** Small signs of a status, a score, a sum or a time. */

import type { ComponentChildren, VNode } from "preact";

import { dollars, fromNow, printable } from "./format";

export type Tone = "plain" | "good" | "busy" | "warn" | "bad";

const STATUSES: Record<Exclude<Tone, "plain">, string> = {
  good: "running active succeeded approved resolved delivered allowed",
  busy: "pending queued",
  warn: "paused waiting warning interrupted expired open",
  bad: "error failed denied critical timed_out blocked",
};

export function toneOf(status: string): Tone {
  const found = Object.entries(STATUSES).find(([, words]) => words.split(" ").includes(status));
  return (found?.[0] ?? "plain") as Tone;
}

export function Badge({
  tone = "plain",
  children,
}: {
  tone?: Tone;
  children: ComponentChildren;
}): VNode {
  return <span class={`badge ${tone}`}>{children}</span>;
}

export function Status({ of }: { of: string }): VNode {
  return <Badge tone={toneOf(of)}>{printable(of.replaceAll("_", " "))}</Badge>;
}

export function trustBand(score: number): [name: string, tone: Tone] {
  if (score >= 90) return ["excellent", "good"];
  if (score >= 70) return ["good", "good"];
  return score >= 50 ? ["caution", "warn"] : ["alert", "bad"];
}

export function Trust({ score }: { score: number }): VNode {
  const [band, tone] = trustBand(score);
  return (
    <Badge tone={tone}>
      {score} {band}
    </Badge>
  );
}

export function TrustGauge({ score }: { score: number }): VNode {
  const arc = "M8 52a42 42 0 0 1 84 0";
  return (
    <svg
      class={`gauge ${trustBand(score)[1]}`}
      viewBox="0 0 100 58"
      role="meter"
      aria-label="Trust score"
      aria-valuenow={score}
    >
      <path d={arc} class="track" />
      <path d={arc} pathLength={100} stroke-dasharray={`${score} 200`} />
      <text x="50" y="52">
        {score}
      </text>
    </svg>
  );
}

/** How much of a limit is used. */
export function Meter({
  label,
  used,
  limit,
}: {
  label: string;
  used: number;
  limit: number;
}): VNode {
  const share = limit > 0 ? Math.min(used / limit, 1) : 1;
  const tone = share >= 0.95 ? "bad" : share >= 0.8 ? "warn" : "busy";
  return (
    <div
      class={`meter ${tone}`}
      role="meter"
      aria-label={label}
      aria-valuenow={Math.min(used, limit)}
      aria-valuemax={limit}
    >
      <div style={{ width: `${100 * share}%` }} />
    </div>
  );
}

export function Spent({ cost, budget }: { cost: number; budget?: number | null }): VNode {
  return (
    <span class="figure">
      {dollars(cost)}
      {budget != null && <span class="muted"> of {dollars(budget)}</span>}
    </span>
  );
}

export function When({ at }: { at: string }): VNode {
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {fromNow(at)}
    </time>
  );
}
