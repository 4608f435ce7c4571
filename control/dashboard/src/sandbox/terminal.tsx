import { FitAddon } from "@xterm/addon-fit";
import type { Terminal } from "@xterm/xterm";
import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

import type { Sandbox } from "../../schema";
import { answer, api, byId, Refused } from "../api/client";
import { sleep } from "../api/connection";
import { Card } from "../ui/layout";
import { place, setParam } from "../ui/location";
import { Empty, Message } from "../ui/states";
import { closeTerminal, openTerminal } from "../ui/xterm";
import { attach, type Ending, SHELL_NAME } from "./shell";

const RETRY_MS = 1000;

/** A shell is recorded and keeps a sandbox awake, so a visit alone opens none. */
export function LiveTerminal({ sandbox: { id, status } }: { sandbox: Sandbox }): VNode {
  const [isWanted, setWanted] = useState(place.value.params.has("shell"));
  const [farewell, setFarewell] = useState<string>();
  const isRunning = status === "running";
  useEffect(() => {
    setParam("shell", undefined);
    if (!isRunning) return;
    answer(api.GET("/v1/sandboxes/{id}/terminal/sessions", byId(id))).then(
      (shells) => shells.some((it) => it.name === SHELL_NAME) && setWanted(true),
      () => undefined,
    );
  }, [id, isRunning]);

  if (isRunning && isWanted) {
    const end = (why: string) => {
      setFarewell(why);
      setWanted(false);
    };
    return <Attached id={id} onEnd={end} />;
  }
  return (
    <Card>
      <Empty title={isRunning ? "No shell is open" : "It is not running"}>
        <div class="stack">
          <Message
            text={
              isRunning
                ? (farewell ?? "what a shell shows is recorded.")
                : "wake it to open a shell."
            }
          />
          {isRunning && (
            <div>
              <button class="primary" onClick={() => setWanted(true)}>
                Open a shell
              </button>
            </div>
          )}
        </div>
      </Empty>
    </Card>
  );
}

function Attached({ id, onEnd }: { id: string; onEnd: (why: string) => void }): VNode {
  const frame = useRef<HTMLDivElement>(null);
  const [trouble, setTrouble] = useState<string | undefined>("connecting…");
  const end = useRef(onEnd);
  end.current = onEnd;

  useEffect(() => {
    const element = frame.current;
    if (!element) return;
    const terminal = openTerminal(element, { cursorBlink: true, scrollback: 5000 });
    const fit = new FitAddon();
    terminal.loadAddon(fit);
    const observer = new ResizeObserver(() => element.clientWidth && fit.fit());
    observer.observe(element);
    fit.fit();
    // The shell has Tab, so Shift+Tab is the keyboard's way out.
    terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));
    terminal.focus();

    const left = new AbortController();
    void stayAttached(id, terminal, setTrouble, left.signal).then(
      (why) => left.signal.aborted || end.current(why),
    );
    return () => {
      left.abort();
      observer.disconnect();
      closeTerminal(terminal);
    };
  }, [id]);

  return (
    <section class="console live" aria-label="Terminal" aria-busy={trouble !== undefined}>
      <div ref={frame} />
      {trouble && (
        <p role="status">
          <Message text={trouble} />
        </p>
      )}
    </section>
  );
}

/** Returns why there is no more shell. */
async function stayAttached(
  id: string,
  terminal: Terminal,
  report: (trouble: string | undefined) => void,
  signal: AbortSignal,
): Promise<string> {
  while (!signal.aborted) {
    let ending: Ending;
    try {
      // Joining would wake one that sleeps.
      const { status } = await answer(api.GET("/v1/sandboxes/{id}", byId(id)));
      ending =
        status === "running"
          ? await attach(id, terminal, () => report(undefined), signal)
          : { cut: `it is ${status}` };
    } catch (error) {
      if (error instanceof Refused) return error.message;
      ending = { cut: "the server does not answer" };
    }
    if ("exited" in ending) return `the shell ended with the code ${ending.exited}.`;
    report(`${ending.cut}; trying again…`);
    await sleep(RETRY_MS);
  }
  return "";
}
