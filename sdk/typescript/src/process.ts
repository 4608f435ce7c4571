/** The client's side of a process's socket. */

import { on } from "node:events";
import { text } from "node:stream/consumers";

import { WebSocket } from "ws";

import { type Abortable, segment } from "./connection.js";
import { CagedError, disconnection, message, refusal, Refused } from "./errors.js";
import type { ProcessReport, ProcessRequest, ProcessStart } from "./schema.js";
import type { Server } from "./server.js";

/** How much input the server takes ahead of its credit. */
const WINDOW = 1 << 20;
const MAX_FRAME = 8 << 20;
const MAX_UNREAD_FRAMES = 16;
const MAX_BYTES = 256 << 20;

export interface ProcessOptions extends Abortable {
  stdin?: string | Uint8Array;
  env?: Record<string, string>;
  cwd?: string;
  user?: string;
  timeoutMs?: number;
}

export interface GatherOptions {
  maxBytes?: number;
  /** Hears that its budget has paused the sandbox. The call waits on, unless this throws. */
  onOverBudget?: (report: OverBudget) => void | Promise<void>;
}

/** Bytes that a program wrote. A character may be split between two. */
export interface Output {
  type: "stdout" | "stderr";
  data: Buffer;
}

/** The sandbox is paused for what it has spent. The program goes on if that limit is raised. */
export type OverBudget = Extract<ProcessReport, { type: "over_budget" }>;

/** How a program ended. `code` is as in a shell. */
export type Exit = Extract<ProcessReport, { type: "exit" }>;

export type Report = Output | OverBudget | Exit;

/** A program's end, with all that it wrote. */
export type Completed = Omit<Exit, "type"> & { stdout: Buffer; stderr: Buffer };

export async function* spawn(
  server: Server,
  sandbox: string,
  start: ProcessStart,
  { stdin = "", signal }: ProcessOptions,
): AsyncGenerator<Report> {
  signal?.throwIfAborted();
  // Bad input throws here, before there is a socket to leave behind.
  let input: Buffer | undefined = Buffer.from(stdin);
  const opening = JSON.stringify({ type: "start", ...start } satisfies ProcessRequest);

  const socket = open(server, `/v1/sandboxes/${segment(sandbox)}/process`);
  socket.once("open", () => {
    socket.send(opening);
  });
  const spend = (credit: number): void => {
    if (!input) return;
    if (input.length) socket.send(Buffer.concat([Buffer.of(0), input.subarray(0, credit)]));
    input = input.length > credit ? input.subarray(credit) : undefined;
    if (!input) socket.send(JSON.stringify({ type: "close_input" } satisfies ProcessRequest));
  };

  try {
    const frames = on(socket, "message", { signal, close: ["close"], highWaterMark: MAX_UNREAD_FRAMES });
    for await (const [frame, isBinary] of frames as AsyncIterable<[Buffer, boolean]>) {
      if (isBinary) {
        yield { type: frame[0] === 1 ? "stdout" : "stderr", data: frame.subarray(1) };
        continue;
      }
      const report = message(101, frame.toString()) as ProcessReport;
      if (report.type === "started") spend(WINDOW);
      if (report.type === "credit") spend(report.bytes);
      if (report.type === "failed") throw new Refused(report.problem.status, report.problem);
      if (report.type === "over_budget" || report.type === "exit") yield report;
      if (report.type === "exit") return;
    }
    throw new Error("it closed before the program's end");
  } catch (error) {
    throw disconnection(error, signal);
  } finally {
    socket.terminate();
  }
}

function open({ url, headers }: Server, path: string): WebSocket {
  const socket = new WebSocket(url.replace(/^http/, "ws") + path, { headers, maxPayload: MAX_FRAME });
  // Without a listener, an error that comes after the last read would end the whole program.
  socket.on("error", () => undefined);
  socket.once("unexpected-response", (_, response) => {
    const refuse = (body: string): boolean => socket.emit("error", refusal(response.statusCode ?? 0, body));
    text(response).then(refuse, () => refuse(""));
  });
  return socket;
}

/** Without a word, a call that waits on a paused sandbox only seems to hang. */
function warn(report: OverBudget): void {
  process.emitWarning(report.message, "OverBudget");
}

/** Keeps a program's output, up to a limit, since a guest may write without end. */
export async function gather(
  reports: AsyncIterable<Report>,
  { maxBytes = MAX_BYTES, onOverBudget = warn }: GatherOptions,
): Promise<Completed> {
  const kept = { stdout: [] as Buffer[], stderr: [] as Buffer[] };
  let size = 0;
  for await (const report of reports) {
    if (report.type === "exit") {
      const { code, signal, timed_out } = report;
      return { code, signal, timed_out, stdout: Buffer.concat(kept.stdout), stderr: Buffer.concat(kept.stderr) };
    }
    if (report.type === "over_budget") {
      await onOverBudget(report);
      continue;
    }
    kept[report.type].push(report.data);
    size += report.data.length;
    if (size > maxBytes) break;
  }
  throw new CagedError(`it wrote over ${maxBytes} bytes, and was ended; raise maxBytes, or use stream`);
}
