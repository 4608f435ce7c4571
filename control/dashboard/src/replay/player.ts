/** The playhead, and all that moves it. */

import { useEffect, useMemo, useState } from "preact/hooks";

import { place, setParam } from "../ui/location";
import { useStore } from "../ui/store";
import { fields, number, text } from "./fields";
import type { Lane } from "./narration";
import { countUpTo, countWhile, type Entry, lastUpTo, type Recording } from "./recording";
import { including, resolved, type View, zoomed } from "./view";

/** A browser limits how often a page may change its address. */
const ADDRESS_DELAY_MS = 300;

export interface Player {
  recording: Recording;
  /** The events that the search and the lanes leave. Steps go through these. */
  listed: Entry[];
  position: number;
  entry: Entry;
  view: View;
  search: string;
  hiddenLanes: Lane[];
  isPlaying: boolean;
  speed: number;
  /** Infinity is the end, however far that moves. */
  moveTo: (position: number) => void;
  step: (by: number) => void;
  stepToProblem: (direction: 1 | -1) => void;
  togglePlay: () => void;
  setSpeed: (speed: number) => void;
  zoom: (factor: number) => void;
  setView: (view: View | undefined) => void;
  setSearch: (search: string) => void;
  toggleLane: (lane: Lane) => void;
}

function filtered(entries: Entry[], search: string, hiddenLanes: Lane[]): Entry[] {
  const words = (search.match(/\S+/g) ?? []).map(
    (it) => new RegExp(it.replace(/[^\w]/g, "\\$&"), "i"),
  );
  const has = (it: Entry, word: RegExp) =>
    word.test(it.detail) || word.test(it.label) || word.test(text(fields(it.data.trust).rule));
  return entries.filter(
    (it) => !it.isMinor && !hiddenLanes.includes(it.lane) && words.every((word) => has(it, word)),
  );
}

function isProblem(entry: Entry): boolean {
  return entry.isProblem === true || number(fields(entry.data.trust).points) < 0;
}

/** The recording must have an event. */
export function usePlayer(recording: Recording): Player {
  const { entries, length } = recording;
  const { params } = useStore(place);
  const linked = recording.numbered(Number(params.get("at")));
  const [wanted, setWanted] = useState(linked?.position ?? Infinity);
  const [isPlaying, setPlaying] = useState(false);
  const [speed, setSpeed] = useState(1);
  const [view, setView] = useState<View>();
  const [search, setSearch] = useState("");
  const [hiddenLanes, setHiddenLanes] = useState<Lane[]>([]);

  const known = entries.length;
  const listed = useMemo(
    () => filtered(entries.slice(0, known), search, hiddenLanes),
    [entries, known, search, hiddenLanes],
  );
  const position = Math.min(wanted, length);
  const entry = lastUpTo(entries, position) as Entry;

  // The address names the event, and a new address moves the playhead.
  const sequence = wanted === Infinity ? undefined : String(entry.event.sequence);
  useEffect(() => {
    const timer = setTimeout(() => setParam("at", sequence), ADDRESS_DELAY_MS);
    return () => clearTimeout(timer);
  }, [sequence]);
  useEffect(() => {
    const follow = () =>
      setWanted(recording.numbered(Number(place.value.params.get("at")))?.position ?? Infinity);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, [recording]);

  useEffect(
    () => setView((it) => including(it, position, recording.length)),
    [position, recording],
  );
  useEffect(() => {
    if (!isPlaying) return;
    let last = performance.now();
    let frame = requestAnimationFrame(function advance() {
      const elapsed = performance.now() - last;
      last += elapsed;
      setWanted((it) => it + elapsed * speed);
      frame = requestAnimationFrame(advance);
    });
    return () => cancelAnimationFrame(frame);
  }, [isPlaying, speed]);

  const moveTo = (to: number) => {
    setPlaying(false);
    setWanted(to);
  };
  if (isPlaying && wanted >= length) moveTo(Infinity);
  const [behind, passed] = [
    countWhile(listed, (it) => it.position < position),
    countUpTo(listed, position),
  ];
  return {
    ...{ recording, listed, position, entry, search, hiddenLanes, isPlaying, speed },
    ...{ moveTo, setSpeed, setView, setSearch },
    view: resolved(view, length),
    step(by) {
      const next =
        by > 0
          ? listed.slice(passed, passed + by).at(-1)
          : listed.slice(Math.max(behind + by, 0), behind)[0];
      if (next) moveTo(next.position);
    },
    stepToProblem(direction) {
      const next =
        direction > 0
          ? listed.slice(passed).find(isProblem)
          : listed.slice(0, behind).findLast(isProblem);
      if (next) moveTo(next.position);
    },
    togglePlay() {
      if (position >= length) setWanted(0);
      setPlaying(!isPlaying);
    },
    zoom: (factor) => setView(zoomed(resolved(view, length), factor, position, length)),
    toggleLane: (lane) =>
      setHiddenLanes((it) =>
        it.includes(lane) ? it.filter((other) => other !== lane) : [...it, lane],
      ),
  };
}
