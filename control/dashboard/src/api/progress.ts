/** Creating a sandbox, which may first have to pull an image or build a kernel. */

import type { CreateSandbox, Problem, Sandbox } from "../../schema";
import { api, Disconnected, Refused } from "./client";

type Update =
  | { type: "step"; name: string }
  | { type: "advance"; done: number; total: number }
  | { type: "output"; line: string }
  | { type: "done"; result: Sandbox }
  | { type: "failed"; problem: Problem }
  | { type: "alive" };

export async function createSandbox(
  body: CreateSandbox,
  report: (progress: string) => void,
  signal: AbortSignal,
): Promise<Sandbox> {
  const headers = { Accept: "application/x-ndjson" };
  const { response } = await api.POST("/v1/sandboxes", {
    body,
    headers,
    signal,
    parseAs: "stream",
  });
  let [step, rest] = ["", ""];
  for await (const text of chunks(response)) {
    const lines = (rest + text).split("\n");
    rest = lines.pop() ?? "";
    for (const update of lines.map((line) => JSON.parse(line) as Update)) {
      if (update.type === "done") return update.result;
      if (update.type === "failed") throw new Refused(update.problem);
      if (update.type === "step") report((step = update.name));
      if (update.type === "output") report(`${step}: ${update.line}`);
      if (update.type === "advance" && update.total) {
        report(`${step}: ${Math.floor((100 * update.done) / update.total)}%`);
      }
    }
  }
  throw new Disconnected();
}

/** An answer's text, as it arrives. */
export async function* chunks(response: Response): AsyncGenerator<string> {
  if (!response.body) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
}
