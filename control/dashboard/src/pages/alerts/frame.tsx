import type { ComponentChildren, VNode } from "preact";

import { Page, Tabs } from "../../ui/layout";

const TABS: [string, string][] = [
  ["Raised", "#/alerts"],
  ["Rules", "#/alerts/rules"],
  ["Channels", "#/alerts/channels"],
];

export function AlertsFrame(props: { tab: string; children: ComponentChildren }): VNode {
  return (
    <Page title="Alerts" lead="What the rules find in the record, and who is told.">
      <Tabs of={TABS} current={props.tab} />
      {props.children}
    </Page>
  );
}
