import type { VNode } from "preact";

import { Card, Page } from "../../ui/layout";
import { Failure, Loading } from "../../ui/states";

interface UnloadedProps {
  title: string;
  parent: [label: string, href: string];
  error?: Error;
}

/** Stands in for the page of one thing, whose name is not known yet. */
export function Unloaded({ title, parent, error }: UnloadedProps): VNode {
  return (
    <Page title={title} parent={parent}>
      <Card>{error ? <Failure error={error} /> : <Loading />}</Card>
    </Page>
  );
}
