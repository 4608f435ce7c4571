/** The bytes that events name, from wherever the session came. */

import { useEffect, useRef, useState } from "preact/hooks";

import { generation } from "../api/connection";
import type { Query } from "../api/query";
import { useStore } from "../ui/store";

const MAX_CACHED_BYTES = 64 << 20;
/** A playhead that rushes past loads nothing. */
const SETTLE_MS = 40;

type Bytes = Uint8Array<ArrayBuffer>;

export class Blobs {
  private readonly cache = new Map<string, Promise<Bytes>>();
  private size = 0;

  constructor(private readonly load: (hash: string) => Promise<Bytes>) {}

  bytes(hash: string): Promise<Bytes> {
    let bytes = this.cache.get(hash);
    if (!bytes) {
      if (this.size > MAX_CACHED_BYTES) {
        this.cache.clear();
        this.size = 0;
      }
      bytes = this.load(hash);
      this.cache.set(hash, bytes);
      bytes.then(
        (it) => (this.size += it.length),
        () => this.cache.delete(hash),
      );
    }
    return bytes;
  }

  async text(hash: string): Promise<string> {
    return new TextDecoder().decode(await this.bytes(hash));
  }

  async json(hash: string): Promise<unknown> {
    return JSON.parse(await this.text(hash));
  }
}

/** Loads what `key` stands for, once that has stayed the same for a moment. */
export function useSettled<T>(key: string, load: () => Promise<T>): Query<T> {
  const [state, setState] = useState<Query<T> & { key?: string }>({});
  const latest = useRef(load);
  latest.current = load;
  const round = useStore(generation);
  useEffect(() => {
    let isCurrent = true;
    const timer = setTimeout(() => {
      latest.current().then(
        (data) => isCurrent && setState({ key, data }),
        (error: unknown) => isCurrent && setState({ key, error: error as Error }),
      );
    }, SETTLE_MS);
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [key, round]);
  return state.key === key ? state : {};
}
