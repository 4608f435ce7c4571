/** The buttons and the keys of the player. */

import type { VNode } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";

import { Dialog } from "../ui/actions";
import { counted } from "../ui/format";
import { Icon } from "../ui/icon";
import { clock } from "./clock";
import type { Player } from "./player";
import { countUpTo } from "./recording";

const SPEEDS = [1, 4, 16, 64];

/** Each key, as the browser names it and as the help shows it. */
const KEYS: [name: string, shown: string, meaning: string, act: (player: Player) => void][] = [
  [" ", "Space", "Play or pause", (it) => it.togglePlay()],
  ["ArrowLeft", "←", "The event before", (it) => it.step(-1)],
  ["ArrowRight", "→", "The event after", (it) => it.step(1)],
  ["PageUp", "Page Up", "50 events back", (it) => it.step(-50)],
  ["PageDown", "Page Down", "50 events on", (it) => it.step(50)],
  ["[", "[", "The failure, denial or deduction before", (it) => it.stepToProblem(-1)],
  ["]", "]", "The one after", (it) => it.stepToProblem(1)],
  ["Home", "Home", "The start", (it) => it.moveTo(0)],
  ["End", "End", "The end, which follows a live session", (it) => it.moveTo(Infinity)],
  ["+", "+", "Zoom in, as the wheel does", (it) => it.zoom(2)],
  ["-", "-", "Zoom out", (it) => it.zoom(0.5)],
  ["0", "0", "Show the whole session", (it) => it.setView(undefined)],
  [
    "/",
    "/",
    "Search; Enter goes to the next match",
    () => document.getElementById("search")?.focus(),
  ],
];
const ALIASES: Record<string, string> = { "=": "+", ArrowUp: "ArrowLeft", ArrowDown: "ArrowRight" };

/** Whether the key means something to what has the focus. */
function isTaken({ key, target, ctrlKey, metaKey, altKey }: KeyboardEvent): boolean {
  const within = (selector: string) =>
    target instanceof Element && target.closest(selector) !== null;
  const scrolls = /Up|Down/.test(key) && within(".panels");
  return (
    ctrlKey ||
    metaKey ||
    altKey ||
    scrolls ||
    within("input, select, dialog") ||
    (key === " " && within("button"))
  );
}

export function Controls({ player }: { player: Player }): VNode {
  const [showsKeys, setShowsKeys] = useState(false);
  const latest = useRef(player);
  latest.current = player;
  useLayoutEffect(() => {
    const press = (event: KeyboardEvent) => {
      const act = KEYS.find(([name]) => name === (ALIASES[event.key] ?? event.key))?.[3];
      if (!act || isTaken(event)) return;
      event.preventDefault();
      act(latest.current);
    };
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);

  const { recording, position, isPlaying } = player;
  const elapsed = (at: number) => clock(recording.timeAt(at) - recording.timeAt(0));
  const button = (label: string, icon: Parameters<typeof Icon>[0]["name"], act: () => void) => (
    <button class="quiet" aria-label={label} title={label} onClick={act}>
      <Icon name={icon} />
    </button>
  );
  return (
    <div class="controls">
      <div class="row">
        {button("Previous event", "back", () => player.step(-1))}
        {button(isPlaying ? "Pause" : "Play", isPlaying ? "pause" : "play", player.togglePlay)}
        {button("Next event", "forward", () => player.step(1))}
        <select
          aria-label="Speed"
          onChange={(event) => player.setSpeed(Number(event.currentTarget.value))}
        >
          {SPEEDS.map((it) => (
            <option value={it}>{it}×</option>
          ))}
        </select>
        <span class="figure">
          {elapsed(position)} <span class="muted">/ {elapsed(Infinity)}</span>
        </span>
      </div>
      <Search player={player} />
      <div class="row">
        {button("Zoom out", "minus", () => player.zoom(0.5))}
        {button("Zoom in", "plus", () => player.zoom(2))}
        {button("Show the whole session", "fit", () => player.setView(undefined))}
        <button class="quiet" onClick={() => setShowsKeys(true)}>
          Keys
        </button>
      </div>
      {showsKeys && <Keys onClose={() => setShowsKeys(false)} />}
    </div>
  );
}

function Search({ player }: { player: Player }): VNode {
  const { listed, position, search } = player;
  const press = (event: KeyboardEvent) => {
    if (event.key === "Escape") document.querySelector<HTMLElement>(".track")?.focus();
    if (event.key !== "Enter") return;
    const passed = countUpTo(listed, event.shiftKey ? position - 1 : position);
    const next = listed.at(event.shiftKey ? passed - 1 : passed % listed.length);
    if (next) player.moveTo(next.position);
  };
  return (
    <div class="search">
      <input
        id="search"
        type="search"
        aria-label="Search the events"
        placeholder="Search commands, files and hosts"
        value={search}
        onInput={(event) => player.setSearch(event.currentTarget.value)}
        onKeyDown={press}
      />
      <small role="status">{search && counted(listed.length, "match", "matches")}</small>
    </div>
  );
}

function Keys({ onClose }: { onClose: () => void }): VNode {
  return (
    <Dialog title="Keys" onClose={onClose}>
      <form class="form" method="dialog">
        <dl class="facts">
          {KEYS.map(([, shown, meaning]) => (
            <div>
              <dt>
                <kbd>{shown}</kbd>
              </dt>
              <dd>{meaning}</dd>
            </div>
          ))}
        </dl>
        <button>Close</button>
      </form>
    </Dialog>
  );
}
