/** Makes a terminal look as a recorded one did at a given time. */

import type { Terminal } from "@xterm/xterm";

import { closeTerminal, feed } from "../ui/xterm";
import type { Blobs } from "./blobs";
import { list, number, text } from "./fields";
import { type Command, countWhile, type Entry } from "./recording";

/** A jump redraws from no further back than these. */
const [MAX_CHUNKS, MAX_BYTES] = [600, 512 << 10];
const [MAX_ROWS, MAX_COLS] = [200, 500];

interface Moment {
  command: Command;
  time: number;
}

/** How far into a command's output a terminal is: so many events, and so many bytes of the last. */
interface Progress {
  command: Command;
  chunks: number;
  bytes: number;
}

function progressAt({ command, time }: Moment): Progress {
  const shown = (chunk?: Entry) =>
    list(chunk?.data.timing)
      .map(list)
      .filter(([at]) => command.outputEpoch + number(at) <= time);
  const chunks = countWhile(command.output, (it) => shown(it).length > 0);
  const bytes = shown(command.output[chunks - 1]).reduce(
    (sum, [, length]) => sum + number(length),
    0,
  );
  return { command, chunks, bytes };
}

export class Screen {
  private shown?: Progress;
  private wanted?: Moment;
  private drawing?: Promise<void>;

  constructor(
    private readonly terminal: Terminal,
    private readonly blobs: Blobs,
    private readonly onDrawn: (error?: Error) => void,
  ) {}

  /** Of the moments that are asked for during one drawing, only the last is drawn. */
  show(moment: Moment): void {
    this.wanted = moment;
    this.drawing ??= this.catchUp();
  }

  close(): void {
    this.wanted = undefined;
    void Promise.resolve(this.drawing).then(() => closeTerminal(this.terminal));
  }

  private async catchUp(): Promise<void> {
    try {
      while (this.wanted) {
        const goal = progressAt(this.wanted);
        this.wanted = undefined;
        await this.draw(goal);
        await new Promise(requestAnimationFrame);
        this.onDrawn();
      }
    } catch (error) {
      this.shown = undefined;
      this.onDrawn(error as Error);
    }
    this.drawing = undefined;
  }

  private async draw(goal: Progress): Promise<void> {
    const { output } = goal.command;
    let first = goal.chunks;
    for (let size = 0; first > Math.max(goal.chunks - MAX_CHUNKS, 0) && size < MAX_BYTES;) {
      size += number(output[--first]?.data.size);
    }

    const { shown } = this;
    const goesOn =
      shown?.command === goal.command &&
      shown.chunks > first &&
      (goal.chunks - shown.chunks || goal.bytes - shown.bytes) >= 0;
    const chunks = output.slice(goesOn ? shown.chunks - 1 : first, goal.chunks);
    const contents = await Promise.all(chunks.map((it) => this.blobs.bytes(text(it.data.blob))));

    if (!goesOn) this.terminal.reset();
    for (const [index, chunk] of chunks.entries()) {
      await this.resizeFor(chunk);
      const from = goesOn && index === 0 ? shown.bytes : 0;
      const to = index === chunks.length - 1 ? goal.bytes : undefined;
      feed(this.terminal, contents[index]?.subarray(from, to) ?? "");
    }
    await this.written();
    this.shown = goal;
  }

  private async resizeFor({ data }: Entry): Promise<void> {
    const cols = Math.min(Math.max(number(data.cols), 2), MAX_COLS);
    const rows = Math.min(Math.max(number(data.rows), 1), MAX_ROWS);
    if (cols === this.terminal.cols && rows === this.terminal.rows) return;
    await this.written();
    this.terminal.resize(cols, rows);
  }

  private written(): Promise<void> {
    return new Promise((resolve) => this.terminal.write("", resolve));
  }
}
