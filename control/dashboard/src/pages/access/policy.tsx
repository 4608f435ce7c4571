/** The account's policy, and the tiers to which it adds. */

import type { VNode } from "preact";

import type { Guardrail, Policy } from "../../../schema";
import { answer, api } from "../../api/client";
import { useQuery } from "../../api/query";
import { Field, type Filled, Form } from "../../ui/form";
import { printableLines, sentence } from "../../ui/format";
import { Card, Page, Tabs } from "../../ui/layout";
import { Empty, Loaded } from "../../ui/states";
import { toast } from "../../ui/toasts";
import { useParam } from "../parts/filters";
import { GateRules, TIERS } from "../parts/gate";

const OWN = "This account";
const TABS: [string, string][] = [
  [OWN, "#/policy"],
  ...TIERS.map((tier): [string, string] => [sentence(tier), `#/policy?tier=${tier}`]),
];

const EXAMPLE = `[[rule]]
id = "no-publishing"
action = "deny"
commands = ["npm publish", "cargo publish"]`;

async function save(filled: Filled) {
  // The server refuses an empty body, and reads this as a policy with no rule.
  const text = filled.text("policy") ?? "{}";
  const headers = { "Content-Type": "application/toml" };
  await api.PUT("/v1/policy", { body: {}, bodySerializer: () => text, headers });
  toast("The policy is saved");
}

function rulesOf({ policy }: Policy): Guardrail[] {
  return (policy.rule ?? []) as Guardrail[];
}

export function PolicyPage(): VNode {
  const name = useParam("tier");
  const query = useQuery(
    name ?? "",
    () =>
      name
        ? answer(api.GET("/v1/policy/tiers/{name}", { params: { path: { name } } }))
        : answer(api.GET("/v1/policy")),
    0,
  );
  const empty = <Empty title="No rules for calls">Each goes by its sandbox's tier alone.</Empty>;
  return (
    <Page
      title="Policy"
      lead="Each call to a tool meets its sandbox's tier and the account's policy. The strictest rule that matches wins."
    >
      <Tabs of={TABS} current={name ? sentence(name) : OWN} />
      <Loaded query={query}>
        {(policy) => (
          <>
            <Card title={name ? "Built-in rules" : "Rules"} flush>
              <GateRules rules={rulesOf(policy)} empty={empty} />
            </Card>
            {name ? (
              <Card title="As a file">
                <pre>{printableLines(policy.toml)}</pre>
              </Card>
            ) : (
              <Card title="Edit">
                <Form submit="Save" onSubmit={save}>
                  <Field
                    label="As TOML or JSON"
                    name="policy"
                    type="lines"
                    initial={policy.toml}
                    placeholder={EXAMPLE}
                    hint="A rule can ask or deny, by tools, paths, commands, hosts, guardrail and trust_below. Comments are not kept."
                  />
                </Form>
              </Card>
            )}
          </>
        )}
      </Loaded>
    </Page>
  );
}
