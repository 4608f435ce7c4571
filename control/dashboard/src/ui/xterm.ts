import { type ITerminalOptions, Terminal } from "@xterm/xterm";

const HYPERLINK = 8;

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
  terminal.open(parent);
  return terminal;
}
