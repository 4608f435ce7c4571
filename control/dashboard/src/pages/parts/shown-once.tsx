import type { ComponentChildren, VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";

import { Copy } from "../../ui/actions";
import { Card } from "../../ui/layout";
import { Notice } from "../../ui/states";

interface ShownOnceProps {
  title: string;
  secret: string;
  onDone: () => void;
  children?: ComponentChildren;
}

/** A key that the server cannot give again. It is no dialog, which a stray Escape would close. */
export function ShownOnce({ title, secret, onDone, children }: ShownOnceProps): VNode {
  const box = useRef<HTMLPreElement>(null);
  useEffect(() => box.current?.scrollIntoView({ block: "center" }), [secret]);
  return (
    <Card title={title}>
      <div class="stack">
        <Notice text="copy it now: it is not shown again" />
        <pre ref={box} class="printed once">
          {secret}
        </pre>
        {children}
        <div class="row">
          <Copy text={() => secret}>Copy</Copy>
          <button onClick={onDone}>Done</button>
        </div>
      </div>
    </Card>
  );
}
