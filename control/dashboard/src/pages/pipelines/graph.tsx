import type { VNode } from "preact";

import { printable } from "../../ui/format";
import { setParam } from "../../ui/location";
import { useCentredOn } from "../parts/centre";
import { HEIGHT, layOut, type Linked, WIDTH } from "./layers";
import { progressTone } from "./runs";

export const TYPES = {
  command: "command",
  await_approval: "approval",
  gate: "gate",
  eval: "eval",
  a2a: "hand-off",
};

interface Drawn extends Linked {
  type: keyof typeof TYPES;
  /** A stage of a definition has none. */
  status?: string;
}

/** Each stage is a button, which puts its name in the address as `stage`. */
export function Graph({ stages, chosen }: { stages: Drawn[]; chosen?: string }): VNode {
  const { width, height, nodes, edges } = layOut(stages);
  const graph = useCentredOn('[aria-pressed="true"]');
  return (
    <div
      ref={graph}
      class={width > 3 * WIDTH ? "graph wide" : "graph"}
      style={{ width: `${width}px`, height: `${height}px` }}
    >
      <svg viewBox={`${-width / 2} 0 ${width} ${height}`} aria-hidden="true">
        {edges.map(({ from, path }) => (
          <path d={path} class={from === chosen ? "chosen" : undefined} />
        ))}
      </svg>
      {nodes.map(({ stage: { name, type, status, depends_on }, x, y }) => (
        <button
          key={name}
          class={progressTone(status ?? "")}
          style={{
            left: `${x + (width - WIDTH) / 2}px`,
            top: `${y}px`,
            width: `${WIDTH}px`,
            height: `${HEIGHT}px`,
          }}
          title={printable(depends_on.length ? `${name}, after ${depends_on.join(", ")}` : name)}
          aria-pressed={name === chosen}
          onClick={() => setParam("stage", name)}
        >
          <strong class="clipped">{printable(name)}</strong>
          <span class="clipped">
            {status}
            {!status ? (
              <small>{TYPES[type]}</small>
            ) : (
              type !== "command" && <small> · {TYPES[type]}</small>
            )}
          </span>
        </button>
      ))}
    </div>
  );
}
