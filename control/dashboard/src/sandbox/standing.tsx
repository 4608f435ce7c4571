/** What a sandbox has cost, and how far it is trusted. */

import type { VNode } from "preact";

import type { Sandbox } from "../../schema";
import { api, byId } from "../api/client";
import { Ask } from "../ui/actions";
import { Field, type Filled } from "../ui/form";
import { count, counted, dollars } from "../ui/format";
import { Stat } from "../ui/layout";
import { Meter, trustBand, TrustGauge } from "../ui/marks";

export function Standing({ sandbox }: { sandbox: Sandbox }): VNode {
  const { id, budget, total_cost, trust_score, trust_lowest } = sandbox;
  const setBudget = (filled: Filled) =>
    api.PUT("/v1/sandboxes/{id}/budget", {
      ...byId(id),
      body: { budget: filled.number("budget") ?? 0 },
    });
  return (
    <div class="stats live">
      <Stat label="Cost" value={dollars(total_cost)}>
        {budget != null && <Meter label="Budget used" used={total_cost} limit={budget} />}
        <small>
          {budget == null ? "No budget" : `Of a budget of ${dollars(budget)}`}
          {sandbox.shares_budget_of && ", shared with its original"}
        </small>
        {sandbox.status !== "destroyed" && (
          <Ask label="Set budget" title="Set the budget" look="quiet" onSubmit={setBudget}>
            <Field
              label="Budget in dollars"
              name="budget"
              type="number"
              initial={budget}
              required
              hint="For its whole life, with what it has spent."
            />
          </Ask>
        )}
      </Stat>
      <Stat label="Models" value={dollars(sandbox.llm_cost)}>
        <small>
          {counted(sandbox.llm_calls, "call")}: {count(sandbox.tokens_in)} tokens in,{" "}
          {count(sandbox.tokens_out)} out
        </small>
      </Stat>
      <Stat label="Trust" value={trustBand(trust_score)[0]}>
        <small>Lowest {trust_lowest}</small>
        <TrustGauge score={trust_score} />
      </Stat>
    </div>
  );
}
