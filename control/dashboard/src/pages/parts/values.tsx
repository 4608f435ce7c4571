/** Strangers' text and data, shown whole. */

import type { VNode } from "preact";

import { printable, printableLines } from "../../ui/format";

/** Each value has a box of its own, so that no text can pass for another value. */
export function Values({ of }: { of: object }): VNode {
  const text = (value: unknown) =>
    typeof value === "string" && value ? value : JSON.stringify(value, null, 2);
  return (
    <dl class="values">
      {Object.entries(of).map(([name, value]) => (
        <div key={name}>
          <dt>{printable(name)}</dt>
          <dd>
            <pre>{printableLines(text(value))}</pre>
          </dd>
        </div>
      ))}
    </dl>
  );
}

/** The settings that say something. */
export function given(settings: object): object {
  const says = (value: unknown) => !/^(null|undefined|""|\[]|{})$/.test(JSON.stringify(value));
  return Object.fromEntries(Object.entries(settings).filter(([, value]) => says(value)));
}

export function Output({ text }: { text: string }): VNode {
  if (!text) return <p class="muted">It printed nothing.</p>;
  return (
    <pre class="printed" tabIndex={0} role="group" aria-label="Output">
      {printableLines(text)}
    </pre>
  );
}
