/** Whether the server answers, and when what it said is out of date. */

import { Store } from "../ui/store";

const RETRY_MS = 1000;

export const isConnected = new Store(true);

/** Counts the times that everything on the page had to be asked for again. */
export const generation = new Store(0);

export function refresh(): void {
  generation.set(generation.value + 1);
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

export async function reconnect(): Promise<void> {
  if (!isConnected.value) return;
  isConnected.set(false);
  do await sleep(RETRY_MS);
  while (!(await fetch("/health").catch(() => null))?.ok);
  isConnected.set(true);
  refresh();
}
