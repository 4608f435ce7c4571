import type { VNode } from "preact";

import { Icon } from "./icon";
import { Message } from "./states";
import { Store, useStore } from "./store";

interface Toast {
  text: string;
  isError: boolean;
}

const toasts = new Store<Toast[]>([]);

function dismiss(toast: Toast): void {
  toasts.set(toasts.value.filter((it) => it !== toast));
}

/** An error stays until it is dismissed. */
export function toast(what: string | Error): void {
  const isError = what instanceof Error;
  const added = { text: isError ? what.message : what, isError };
  toasts.set([...toasts.value.filter((it) => it.text !== added.text).slice(-2), added]);
  if (!isError) setTimeout(() => dismiss(added), 5000);
}

export function Toasts(): VNode {
  return (
    <div class="toasts" aria-live="polite">
      {useStore(toasts).map((it) => (
        <div key={it.text} class={it.isError ? "toast failed" : "toast"}>
          <Message text={it.text} />
          <button class="quiet" aria-label="Dismiss" onClick={() => dismiss(it)}>
            <Icon name="close" />
          </button>
        </div>
      ))}
    </div>
  );
}
