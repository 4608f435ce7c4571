/** Which page answers each path, and how the menu lists them. */

import type { VNode } from "preact";

import { FLEET } from "../pages/routes";
import { SandboxesPage } from "../sandbox/list";
import { SandboxPage } from "../sandbox/sandbox";
import { SessionsPage } from "../sessions/list";
import { SessionPage } from "../sessions/session";
import { Page } from "../ui/layout";
import { Empty } from "../ui/states";

/** A `*` matches one part of the path, and hands it to the page. */
export type Routes = Record<string, (first: string, second: string) => VNode>;

const ROUTES: Routes = {
  "/sandboxes": () => <SandboxesPage />,
  "/sandboxes/*": (id) => <SandboxPage id={id} tab="" />,
  "/sandboxes/*/*": (id, tab) => <SandboxPage id={id} tab={tab} />,
  "/sessions": () => <SessionsPage />,
  "/sessions/*": (id) => <SessionPage id={id} />,
  ...FLEET,
};

export const MENU: Record<string, [label: string, path: string][]> = {
  Fleet: [
    ["Sandboxes", "/sandboxes"],
    ["Sessions", "/sessions"],
    ["Approvals", "/approvals"],
    ["Alerts", "/alerts"],
  ],
  Work: [
    ["Pipelines", "/pipelines"],
    ["Personas", "/personas"],
    ["Roles", "/roles"],
  ],
  Money: [
    ["Spending", "/spending"],
    ["Estimator", "/estimator"],
    ["Plan and usage", "/plan"],
  ],
  Access: [
    ["Policy", "/policy"],
    ["Secrets", "/secrets"],
    ["Keys and logins", "/keys"],
  ],
};

export function pageAt(path: string): VNode {
  for (const [pattern, page] of Object.entries(ROUTES)) {
    const parts = new RegExp(`^${pattern.replaceAll("*", "([^/]+)")}$`).exec(path);
    if (parts) return page(decodeURIComponent(parts[1] ?? ""), decodeURIComponent(parts[2] ?? ""));
  }
  return (
    <Page title="Not found">
      <Empty title="There is no such page">
        <a href="#/sandboxes">Go to the sandboxes</a>
      </Empty>
    </Page>
  );
}
