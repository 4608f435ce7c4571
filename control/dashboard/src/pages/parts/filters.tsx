/** Controls that choose what a list shows. The choice is in the address, so a link keeps it. */

import type { VNode } from "preact";

import { count } from "../../ui/format";
import { place, setParam } from "../../ui/location";
import { useStore } from "../../ui/store";

/** The size of a page of runs, shifts or roles, which the server sets. */
export const PAGE = 100;

export function useParam(name: string): string | undefined {
  return useStore(place).params.get(name) ?? undefined;
}

/** One of the keys of `options`: the first, unless the address names another. */
export function useChoice<T extends string>(name: string, options: Record<T, unknown>): T {
  const asked = useParam(name) ?? "";
  return (Object.hasOwn(options, asked) ? asked : Object.keys(options)[0]) as T;
}

export function useOffset(): number {
  return Number(/^\d{1,9}$/.exec(useParam("offset") ?? "")?.[0] ?? 0);
}

export function setFilter(name: string, value: string): void {
  setParam("offset", undefined);
  setParam(name, value);
}

export function Choice(props: { label: string; name: string; of: Record<string, string> }): VNode {
  return (
    <select
      aria-label={props.label}
      value={useChoice(props.name, props.of)}
      onChange={(event) => setFilter(props.name, event.currentTarget.value)}
    >
      {Object.entries(props.of).map(([value, label]) => (
        <option value={value}>{label}</option>
      ))}
    </select>
  );
}

/** Without a `total`, a full page is taken to have another after it. */
export function Pager(props: { shown: number; size?: number; total?: number }): VNode | null {
  const { shown, size = PAGE, total } = props;
  const offset = useOffset();
  const hasMore = total === undefined ? shown === size : offset + shown < total;
  if (!offset && !hasMore) return null;
  const turnTo = (first: number) => setParam("offset", first > 0 ? String(first) : undefined);
  return (
    <nav class="pager" aria-label="Pages of the list">
      <span class="muted">
        {shown > 0 && `${count(offset + 1)} to ${count(offset + shown)}`}
        {shown > 0 && total !== undefined && ` of ${count(total)}`}
      </span>
      <button disabled={!offset} onClick={() => turnTo(offset - size)}>
        Previous
      </button>
      <button disabled={!hasMore} onClick={() => turnTo(offset + size)}>
        Next
      </button>
    </nav>
  );
}
