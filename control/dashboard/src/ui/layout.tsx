/** The frames that every page is made of. */

import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";

import { printable } from "./format";

interface PageProps {
  title: string;
  /** The page above this one. */
  parent?: [label: string, href: string];
  badges?: ComponentChildren;
  lead?: ComponentChildren;
  actions?: ComponentChildren;
  /** Fills the window, for a page whose parts scroll by themselves. */
  fills?: boolean;
  children: ComponentChildren;
}

export function Page({ title, parent, badges, lead, actions, fills, children }: PageProps): VNode {
  useEffect(() => {
    document.title = `${printable(title)} · Caged`;
  }, [title]);
  return (
    <div class={fills ? "page fills" : "page"}>
      <header>
        <div class="heading">
          <div class="row">
            {parent && (
              <a class="parent" href={parent[1]}>
                {parent[0]}
              </a>
            )}
            <h1>{printable(title)}</h1>
            {badges}
          </div>
          {lead && <p class="muted">{lead}</p>}
        </div>
        <div class="row">{actions}</div>
      </header>
      {children}
    </div>
  );
}

interface CardProps {
  title?: string;
  actions?: ComponentChildren;
  /** No padding, for a table or a terminal. */
  flush?: boolean;
  children: ComponentChildren;
}

export function Card({ title, actions, flush, children }: CardProps): VNode {
  return (
    <section class="card" aria-label={title}>
      {title && (
        <header>
          <h2>{title}</h2>
          <div class="row">{actions}</div>
        </header>
      )}
      <div class={flush ? "body" : "body padded"}>{children}</div>
    </section>
  );
}

/** One figure. Several go in a `<div class="stats">`. */
export function Stat(props: { label: string; value: string; children?: ComponentChildren }): VNode {
  return (
    <section class="card stat" aria-label={props.label}>
      <h2>{props.label}</h2>
      <strong>{props.value}</strong>
      {props.children}
    </section>
  );
}

/** Names and their values. One with no value is left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }): VNode {
  const known = Object.entries(of).filter(([, value]) => value || value === 0);
  return (
    <dl class="facts">
      {known.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{typeof value === "string" ? printable(value) : value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** Links to the parts of a page. */
export function Tabs(props: { of: [label: string, href: string][]; current: string }): VNode {
  return (
    <nav class="tabs" aria-label="Parts of this page">
      {props.of.map(([label, href]) => (
        <a key={href} href={href} aria-current={label === props.current ? "page" : undefined}>
          {label}
        </a>
      ))}
    </nav>
  );
}
