/** Joins a terminal to a shell in a sandbox. The shell has a name, and so outlasts the page. */

import type { Terminal } from "@xterm/xterm";

import type { TerminalReport, TerminalRequest } from "../../schema";
import { answer, api } from "../api/client";
import { feed } from "../ui/xterm";

export const SHELL_NAME = "dashboard";
/** The codes of a shell that went down with its sandbox, as in a restart of the server. */
const KILLED = [129, 137];

/** How a connection came to an end: the shell's own, or a cut, after which it can be joined again. */
export type Ending = { exited: number } | { cut: string };

export async function attach(
  id: string,
  terminal: Terminal,
  onOpen: () => void,
  signal: AbortSignal,
): Promise<Ending> {
  const { ticket } = await answer(api.POST("/v1/auth/socket-ticket", { signal }));
  const size = () => ({ rows: terminal.rows, cols: terminal.cols });
  const url = new URL(`/v1/sandboxes/${id}/terminal`, location.origin.replace(/^http/, "ws"));
  for (const [name, value] of Object.entries({ ...size(), session: SHELL_NAME, token: ticket })) {
    url.searchParams.set(name, String(value));
  }
  const socket = new WebSocket(url);
  const send = (request: TerminalRequest) => {
    if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(request));
  };
  const listeners = [
    terminal.onData((data) => send({ type: "input", data })),
    terminal.onResize(() => send({ type: "resize", ...size() })),
  ];
  signal.addEventListener("abort", () => socket.close());

  let ending: Ending = { cut: "the connection to the shell was lost" };
  socket.onopen = () => {
    // Its scrollback comes first.
    terminal.reset();
    send({ type: "resize", ...size() });
    onOpen();
  };
  socket.onmessage = ({ data }: MessageEvent<string>) => {
    const report = JSON.parse(data) as TerminalReport;
    if (report.type === "exit" && !KILLED.includes(report.code)) ending = { exited: report.code };
    if (report.type === "error") ending = { cut: report.message };
    if (report.type !== "output") return;
    try {
      feed(terminal, report.data);
    } catch {
      // The terminal refuses more once it is some 50 MB behind. Joining again skips ahead.
      socket.close();
    }
  };
  await new Promise((resolve) => (socket.onclose = resolve));
  for (const listener of listeners) listener.dispose();
  return ending;
}
