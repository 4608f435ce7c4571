/** What surrounds every page: the menu, and word of a lost server. */

import type { VNode } from "preact";
import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";

import { answer, api } from "../api/client";
import { isConnected } from "../api/connection";
import { useQuery } from "../api/query";
import { waiting } from "../pages/approvals";
import { Action } from "../ui/actions";
import { printable } from "../ui/format";
import { Icon } from "../ui/icon";
import { Badge } from "../ui/marks";
import { Notice } from "../ui/states";
import { useStore } from "../ui/store";
import { MENU, pageAt } from "./routes";
import { signOut } from "./sign-in";
import { ThemeChoice } from "./theme";

export function Frame({ path }: { path: string }): VNode {
  const [isMenuOpen, setMenuOpen] = useState(false);
  const main = useRef<HTMLElement>(null);
  // The tabs of one sandbox are one page, which keeps its terminal and the focus.
  const page = /^\/sandboxes\/[^/]+/.exec(path)?.[0] ?? path;
  useEffect(() => {
    setMenuOpen(false);
    scrollTo(0, 0);
    if (!main.current?.contains(document.activeElement))
      main.current?.focus({ preventScroll: true });
  }, [page]);

  return (
    <div class="frame">
      <aside class={isMenuOpen ? "open" : undefined}>
        <button class="skip" onClick={() => main.current?.focus()}>
          Skip the menu
        </button>
        <div class="top">
          <a class="brand" href="#/sandboxes">
            <Icon name="cage" /> Caged
          </a>
          <button
            class="quiet"
            aria-label="Menu"
            aria-expanded={isMenuOpen}
            onClick={() => setMenuOpen(!isMenuOpen)}
          >
            <Icon name="menu" />
          </button>
        </div>
        <Menu path={path} />
        <Account />
      </aside>
      <main ref={main} tabIndex={-1}>
        {!useStore(isConnected) && (
          <div class="banner" role="alert">
            <span class="spinner" /> The server does not answer. Reconnecting…
          </div>
        )}
        <Guarded key={page} path={path} />
      </main>
    </div>
  );
}

/** A page that throws leaves the menu working. */
function Guarded({ path }: { path: string }): VNode {
  const [error] = useErrorBoundary(reportError) as [Error | undefined, unknown];
  if (!error) return <Routed path={path} />;
  return (
    <div class="page">
      <Notice
        tone="bad"
        text={`this page cannot be shown (${error.message}); reload it, or choose another`}
      />
    </div>
  );
}

function Routed({ path }: { path: string }): VNode {
  return pageAt(path);
}

function Menu({ path }: { path: string }): VNode {
  const { data: counts } = useQuery("counts", async (): Promise<Record<string, number>> => {
    const [{ calls, stages }, alerts] = await Promise.all([
      waiting(),
      answer(api.GET("/v1/alerts", { params: { query: { state: "open", limit: 1 } } })),
    ]);
    return { "/approvals": calls.length + stages.length, "/alerts": alerts.total };
  });
  return (
    <nav aria-label="Pages">
      {Object.entries(MENU).map(([group, items]) => (
        <div key={group}>
          <h2>{group}</h2>
          {items.map(([label, to]) => (
            <a key={to} href={`#${to}`} aria-current={path.startsWith(to) ? "page" : undefined}>
              {label}
              {!!counts?.[to] && <Badge tone="warn">{counts[to]}</Badge>}
            </a>
          ))}
        </div>
      ))}
    </nav>
  );
}

function Account(): VNode {
  const { data: account } = useQuery("account", () => answer(api.GET("/v1/account")), 0);
  return (
    <footer>
      <span class="muted clipped">{account && printable(account.email || account.name)}</span>
      <div class="row">
        <ThemeChoice />
        <Action look="quiet" run={signOut}>
          Sign out
        </Action>
      </div>
    </footer>
  );
}
