/** What stands in for content that is loading, missing or refused. */

import type { ComponentChildren, VNode } from "preact";

import { refresh } from "../api/connection";
import type { Query } from "../api/query";
import { printableLines, sentence } from "./format";
import type { Tone } from "./marks";

export function Loading({ what = "Loading" }: { what?: string }): VNode {
  return (
    <div class="state loading" role="status">
      <span class="spinner" /> {what}…
    </div>
  );
}

/** Says what would be here, and how to get some. */
export function Empty({ title, children }: { title: string; children?: ComponentChildren }): VNode {
  return (
    <div class="state">
      <strong>{title}</strong>
      {children && <div>{children}</div>}
    </div>
  );
}

export function Failure({ error }: { error: Error }): VNode {
  return (
    <div class="state" role="alert">
      <strong class="bad">This could not be loaded</strong>
      <div>
        <Message text={error.message} />
      </div>
      <button onClick={refresh}>Try again</button>
    </div>
  );
}

export function Notice({ tone = "warn", text }: { tone?: Tone; text: string }): VNode {
  return (
    <p class={`notice ${tone}`} role={tone === "bad" ? "alert" : "status"}>
      <Message text={text} />
    </p>
  );
}

/** A message of the server's, which puts commands between backticks. */
export function Message({ text }: { text: string }): VNode {
  const parts = printableLines(sentence(text)).split(/`([^`\n]+)`/);
  return <span class="message">{parts.map((it, n) => (n % 2 ? <code>{it}</code> : it))}</span>;
}

export function Loaded<T>(props: {
  query: Query<T>;
  children: (data: T) => ComponentChildren;
}): VNode {
  const { data, error } = props.query;
  if (error) return <Failure error={error} />;
  return data === undefined ? <Loading /> : <>{props.children(data)}</>;
}
