import { useEffect, useRef, useState } from "preact/hooks";

import { useStore } from "../ui/store";
import { Disconnected } from "./client";
import { generation } from "./connection";

/** Neither is set while the first answer is on its way. */
export interface Query<T> {
  data?: T;
  error?: Error;
}

/**
 * Loads, and does so again when `key` changes, after any action, after a reconnection, and every
 * `everyMs` while the page is in view. With 0 it does not poll.
 */
export function useQuery<T>(key: string, load: () => Promise<T>, everyMs = 4000): Query<T> {
  const [state, setState] = useState<Query<T> & { key: string }>({ key });
  const latest = useRef(load);
  latest.current = load;
  const round = useStore(generation);

  useEffect(() => {
    let isCurrent = true;
    let timer: number | undefined;
    const poll = () => {
      if (isCurrent && everyMs)
        timer = setTimeout(() => (document.hidden ? poll() : ask()), everyMs);
    };
    const fail = (error: Error) => {
      // The banner tells of a lost server, and what was last known is still worth reading.
      const keeps = error instanceof Disconnected;
      setState((old) => (keeps && old.key === key && "data" in old ? old : { key, error }));
    };
    const ask = () => {
      void latest
        .current()
        .then(
          (data) => isCurrent && setState({ key, data }),
          (error: unknown) => isCurrent && fail(error as Error),
        )
        .finally(poll);
    };
    ask();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [key, round, everyMs]);

  return state.key === key ? state : {};
}
