import type { ComponentChildren, VNode } from "preact";

import { place } from "../ui/location";
import type { Moment } from "./moment";
import type { Entry } from "./recording";

export function hrefOf(entry: Entry): string {
  return `#${place.value.path}?at=${entry.event.sequence}`;
}

export function EventLink(props: {
  to: Entry;
  moment: Moment;
  children?: ComponentChildren;
}): VNode {
  return (
    <a href={hrefOf(props.to)} onClick={() => props.moment.seek(props.to)}>
      {props.children ?? `#${props.to.event.sequence}`}
    </a>
  );
}
