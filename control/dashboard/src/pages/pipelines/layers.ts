/** Places a graph's stages in rows, each below all that it depends on. */

export const [WIDTH, HEIGHT] = [154, 52];
const [LANE, GAP, DROP] = [4, 12, 36];

export interface Linked {
  name: string;
  depends_on: string[];
}

export interface Drawing<T> {
  width: number;
  height: number;
  /** By row, then from the left. `x` is a centre, measured from the drawing's. */
  nodes: { stage: T; x: number; y: number }[];
  edges: { from: string; path: string }[];
}

/** The server refuses cycles, so this ends. */
function depthsOf(stages: Linked[]): (name: string) => number {
  const before = new Map(stages.map((stage) => [stage.name, stage.depends_on]));
  const known = new Map<string, number>();
  return function depth(name: string): number {
    const found = known.get(name) ?? 1 + Math.max(-1, ...(before.get(name) ?? []).map(depth));
    known.set(name, found);
    return found;
  };
}

/** An edge that skips a row gets a lane in it, so that it passes behind no stage. */
export function layOut<T extends Linked>(stages: T[]): Drawing<T> {
  const depth = depthsOf(stages);
  const rows = 1 + Math.max(0, ...stages.map((stage) => depth(stage.name)));
  const height = rows * (HEIGHT + DROP) - DROP;
  const drawing: Drawing<T> = { width: 0, height, nodes: [], edges: [] };
  let above = new Map<string, number>();

  for (let row = 0; row < rows; row++) {
    const needed = new Set(stages.flatMap((it) => (depth(it.name) > row ? it.depends_on : [])));
    const slots = stages
      .filter(({ name }) => depth(name) === row || (depth(name) < row && needed.has(name)))
      .map((stage) => {
        const isLane = depth(stage.name) < row;
        const sources = isLane ? [stage.name] : stage.depends_on;
        const pull = sources.reduce((sum, it) => sum + (above.get(it) ?? 0) / sources.length, 0);
        return { stage, isLane, sources, pull, width: isLane ? LANE : WIDTH };
      })
      .sort((a, b) => a.pull - b.pull);
    const rowWidth = slots.reduce((sum, slot) => sum + slot.width + GAP, -GAP);
    drawing.width = Math.max(drawing.width, rowWidth);

    const [here, y] = [new Map<string, number>(), row * (HEIGHT + DROP)];
    let left = -rowWidth / 2;
    for (const { stage, isLane, sources, width } of slots) {
      const x = left + width / 2;
      left += width + GAP;
      here.set(stage.name, x);
      if (!isLane) drawing.nodes.push({ stage, x, y });
      for (const from of sources) {
        const [start, bend] = [above.get(from) ?? 0, y - DROP / 2];
        const end = isLane ? `v${HEIGHT}` : "m-4-5l4 5 4-5";
        const path = `M${start} ${y - DROP}C${start} ${bend} ${x} ${bend - 6} ${x} ${y - 6}v6${end}`;
        drawing.edges.push({ from, path });
      }
    }
    above = here;
  }
  return drawing;
}
