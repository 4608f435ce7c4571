/** Makes a terminal look as a recorded one did at a given time. */

import type { Terminal } from "@xterm/xterm";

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

/** For each piece of an output event, when it was shown and how long it is. */
function pieces(chunk: Entry): [time: number, length: number][] {
  const start = chunk.command?.start.time ?? 0;
  return list(chunk.data.timing).map((it) => [start + number(list(it)[0]), number(list(it)[1])]);
}

function bytesShown(chunk: Entry, time: number): number {
  return pieces(chunk).reduce((sum, [at, length]) => (at <= time ? sum + length : sum), 0);
}

export class Screen {
  private shown?: Moment;
  private wanted?: Moment;
  private isDrawing = false;

  constructor(
    private readonly terminal: Terminal,
    private readonly blobs: Blobs,
    private readonly onDrawn: (error?: Error) => void,
  ) {}

  /** Of the moments that are asked for during one drawing, only the last is drawn. */
  show(moment: Moment): void {
    this.wanted = moment;
    if (!this.isDrawing) void this.catchUp();
  }

  private async catchUp(): Promise<void> {
    this.isDrawing = true;
    try {
      while (this.wanted && this.wanted !== this.shown) {
        await this.draw(this.wanted);
        await new Promise(requestAnimationFrame);
        this.onDrawn();
      }
    } catch (error) {
      this.shown = undefined;
      this.onDrawn(error as Error);
    }
    this.isDrawing = false;
  }

  private async draw(moment: Moment): Promise<void> {
    const { output } = moment.command;
    const begunBy = (time: number) => countWhile(output, (it) => (pieces(it)[0]?.[0] ?? 0) <= time);
    const end = begunBy(moment.time);
    let first = end;
    for (let size = 0; first > Math.max(end - MAX_CHUNKS, 0) && size < MAX_BYTES;) {
      size += number(output[--first]?.data.size);
    }

    const { shown } = this;
    const goesOn =
      shown?.command === moment.command && shown.time <= moment.time && begunBy(shown.time) > first;
    const since = goesOn ? shown.time : -Infinity;
    const chunks = output.slice(goesOn ? begunBy(since) - 1 : first, end);
    const contents = await Promise.all(chunks.map((it) => this.blobs.bytes(text(it.data.blob))));

    if (!goesOn) this.terminal.reset();
    for (const [index, chunk] of chunks.entries()) {
      await this.resizeFor(chunk);
      const part = contents[index]?.subarray(
        bytesShown(chunk, since),
        bytesShown(chunk, moment.time),
      );
      if (part) this.terminal.write(part);
    }
    await this.written();
    this.shown = moment;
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
