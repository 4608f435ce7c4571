import type { VNode } from "preact";

import { Field } from "../ui/form";

const ISOLATIONS: [string, string][] = [
  ["", "The server's choice"],
  ["vm", "microVM"],
  ["container", "Container"],
];

export function IsolationField(): VNode {
  return <Field label="Isolation" name="isolation" options={ISOLATIONS} />;
}
