import { type ITerminalOptions, Terminal } from "@xterm/xterm";

const HYPERLINK = 8;
/** The last letters of the escape codes that xterm.js repeats as often as they say. */
const REPEATED = { rows: "LMST", cols: "IZb" };
/** It lets the page breathe only between two writes. */
const SLICE = 2048;

/** A terminal for a guest's output, which can draw on it and do nothing else. */
export function openTerminal(parent: HTMLElement, options: ITerminalOptions): Terminal {
  const style = getComputedStyle(parent);
  const terminal = new Terminal({
    fontFamily: style.getPropertyValue("--mono"),
    fontSize: 13,
    minimumContrastRatio: 4.5,
    theme: { background: style.getPropertyValue("--console"), foreground: "#dde1ea" },
    ...options,
  });
  // Such a link shows one address and opens another.
  terminal.parser.registerOscHandler(HYPERLINK, () => true);
  // A count of millions would freeze the page, and no program needs more than a screen's.
  for (const side of ["rows", "cols"] as const) {
    for (const final of REPEATED[side]) {
      terminal.parser.registerCsiHandler({ final }, ([count]) => Number(count) > terminal[side]);
    }
  }
  terminal.open(parent);
  return terminal;
}

export function feed(terminal: Terminal, output: string | Uint8Array): void {
  for (let at = 0; at < output.length; at += SLICE) terminal.write(output.slice(at, at + SLICE));
}

/** Output that is still queued would otherwise be drawn on a terminal that has gone. */
export function closeTerminal(terminal: Terminal): void {
  terminal.write("", () => terminal.dispose());
}
