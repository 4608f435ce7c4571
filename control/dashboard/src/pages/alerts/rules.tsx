import type { VNode } from "preact";

import type { AlertRule, ChangeAlertRule } from "../../../schema";
import { answer, api, byId } from "../../api/client";
import { useQuery } from "../../api/query";
import { Action, Ask } from "../../ui/actions";
import { Field, type Filled } from "../../ui/form";
import { Card } from "../../ui/layout";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { CHANNELS, channelName, OnOff } from "./channels";
import { AlertsFrame } from "./frame";

/** A word in braces stands for that number of the rule's. */
const RULES: Record<string, [name: string, raises: string]> = {
  budget_exceeded: ["Budget", "{threshold_percent}% of a budget or the monthly cap is spent"],
  cost_anomaly: ["Unusual cost", "A session costs over {multiplier_threshold} times the median"],
  agent_stuck: ["Stuck agent", "A running agent has called no model for {idle_minutes} min"],
  error_spike: [
    "Error spike",
    "A session has {error_count_threshold} errors in {window_minutes} min",
  ],
  trust_score_low: ["Low trust", "A trust score falls under {score_threshold}"],
};

const NUMBERS: Record<string, string> = {
  threshold_percent: "Percent spent",
  multiplier_threshold: "Times the median",
  idle_minutes: "Minutes of silence",
  error_count_threshold: "Errors",
  window_minutes: "Within minutes",
  score_threshold: "Score",
};

const nameOf = (rule: AlertRule) => RULES[rule.type]?.[0] ?? rule.type;

function change(rule: AlertRule, body: ChangeAlertRule) {
  return api.PUT("/v1/alerts/rules/{id}", { ...byId(rule.id), body });
}

const COLUMNS: Column<AlertRule>[] = [
  { title: "Rule", cell: (rule) => <strong>{nameOf(rule)}</strong> },
  {
    title: "Raised when",
    cell: ({ type, config }) =>
      RULES[type]?.[1].replace(/{(\w+)}/g, (_, name: string) => String(config[name])),
  },
  { title: "Goes to", cell: (rule) => rule.channels.map(channelName).join(", ") || "All channels" },
  { title: "State", cell: (rule) => <OnOff isOn={rule.enabled} /> },
  {
    title: "",
    cell: (rule) => (
      <>
        <Action run={() => change(rule, { enabled: !rule.enabled })}>
          {rule.enabled ? "Switch off" : "Switch on"}
        </Action>
        <EditRule rule={rule} />
      </>
    ),
  },
];

export function AlertRules(): VNode {
  const query = useQuery("rules", () => answer(api.GET("/v1/alerts/rules")));
  const empty = <Empty title="This server has no rules" />;
  return (
    <AlertsFrame tab="Rules">
      <Card flush>
        <Loaded query={query}>
          {(rules) => <Table rows={rules} keyOf={(it) => it.id} columns={COLUMNS} empty={empty} />}
        </Loaded>
      </Card>
    </AlertsFrame>
  );
}

function EditRule({ rule }: { rule: AlertRule }): VNode {
  const numbers = Object.keys(rule.config);
  const save = (filled: Filled) =>
    change(rule, {
      config: Object.fromEntries(numbers.map((name) => [name, filled.number(name) ?? 0])),
      cooldown_minutes: filled.number("cooldown") ?? 0,
      channels: Object.keys(CHANNELS).filter((channel) => filled.isOn(channel)),
    });
  return (
    <Ask label="Edit" title={nameOf(rule)} submit="Save" onSubmit={save}>
      {numbers.map((name) => (
        <Field
          label={NUMBERS[name] ?? name}
          name={name}
          type="number"
          initial={String(rule.config[name])}
          placeholder="The default"
        />
      ))}
      <Field
        label="Cooldown in minutes"
        name="cooldown"
        type="number"
        initial={rule.cooldown_minutes}
        hint="For this long, a sandbox's further alerts are muted, unless they are graver."
      />
      <fieldset class="ticks">
        <legend>Only to these channels</legend>
        {Object.entries(CHANNELS).map(([name, label]) => (
          <Field
            label={label}
            name={name}
            type="checkbox"
            initial={rule.channels.includes(name) ? "on" : null}
          />
        ))}
      </fieldset>
    </Ask>
  );
}
