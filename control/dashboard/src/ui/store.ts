import { useEffect, useState } from "preact/hooks";

/** A value that belongs to the page, and not to one component. */
export class Store<T> {
  private readonly listeners = new Set<() => void>();

  constructor(private current: T) {}

  get value(): T {
    return this.current;
  }

  set(value: T): void {
    if (value === this.current) return;
    this.current = value;
    for (const listener of [...this.listeners]) listener();
  }

  subscribe(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }
}

export function useStore<T>(store: Store<T>): T {
  const [, setSeen] = useState({ value: store.value });
  useEffect(() => {
    const update = () => setSeen((it) => (it.value === store.value ? it : { value: store.value }));
    update();
    return store.subscribe(update);
  }, [store]);
  return store.value;
}
