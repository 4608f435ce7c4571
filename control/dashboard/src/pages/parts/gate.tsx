/** The gate's tiers and rules, which policies, personas and roles all have. */

import type { VNode } from "preact";

import type { Guardrail } from "../../../schema";
import { printable } from "../../ui/format";
import { Facts } from "../../ui/layout";
import { Badge, type Tone } from "../../ui/marks";
import { Table } from "../../ui/table";

export const TIERS = ["probation", "supervised", "trusted", "autonomous"];

const TONES: Record<string, Tone> = { allow: "good", ask: "warn", deny: "bad" };

export function GateRules({ rules, empty }: { rules: Guardrail[]; empty: VNode }): VNode {
  return (
    <Table
      rows={rules}
      keyOf={(rule) => rules.indexOf(rule)}
      empty={empty}
      columns={[
        { title: "Rule", cell: (rule) => <strong>{printable(rule.id ?? "")}</strong> },
        {
          title: "Action",
          cell: ({ action = "" }) => <Badge tone={TONES[action]}>{printable(action)}</Badge>,
        },
        { title: "Matches", cell: (rule) => <Conditions rule={rule} /> },
        { title: "Reason", cell: (rule) => rule.reason },
      ]}
    />
  );
}

export function Codes({ of }: { of: string[] }): VNode {
  return (
    <span class="codes">
      {of.map((it) => (
        <code>{printable(it)}</code>
      ))}
    </span>
  );
}

function Conditions({ rule }: { rule: Guardrail }): VNode {
  const listed = (list?: string[] | null) => !!list?.length && <Codes of={list} />;
  const conditions = {
    Tools: listed(rule.tools),
    Paths: listed(rule.paths),
    Commands: listed(rule.commands),
    Hosts: listed(rule.hosts),
    Guardrail: rule.guardrail?.replaceAll("_", " "),
    "Trust below": rule.trust_below,
  };
  if (!Object.values(conditions).some(Boolean)) return <>Every call</>;
  return (
    <div class="conditions">
      <Facts of={conditions} />
    </div>
  );
}
