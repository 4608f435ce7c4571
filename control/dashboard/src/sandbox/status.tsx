import type { VNode } from "preact";

import type { Sandbox } from "../../schema";
import { Badge, Status } from "../ui/marks";

export function SandboxStatus({ of: sandbox }: { of: Sandbox }): VNode {
  if (sandbox.status === "paused" && sandbox.over_budget)
    return <Badge tone="bad">over budget</Badge>;
  return (
    <Status of={sandbox.status === "paused" && sandbox.wakes_on_use ? "asleep" : sandbox.status} />
  );
}
