/** Sums of money, as the spending, the plan and the estimator show them. */

import type { VNode } from "preact";

import type { MonthlyCap, Totals } from "../../../schema";
import { count, counted, dollars, duration } from "../../ui/format";
import { Stat } from "../../ui/layout";
import { Meter } from "../../ui/marks";

export function Costs({ of }: { of: Totals }): VNode {
  return (
    <>
      <Stat label="Total" value={dollars(of.total_cost)}>
        {of.llm_calls > 0 && <small>{counted(of.llm_calls, "call")} to models</small>}
      </Stat>
      <Stat label="Models" value={dollars(of.llm_cost)}>
        <small>
          {count(of.tokens_in)} tokens in, {count(of.tokens_out)} out
        </small>
      </Stat>
      <Stat label="Compute" value={dollars(of.compute_cost)}>
        {of.compute_seconds > 0 && <small>{duration(of.compute_seconds * 1000)} of running</small>}
      </Stat>
    </>
  );
}

export function Cap({ of }: { of?: MonthlyCap | null }): VNode {
  return (
    <Stat label="Monthly cap" value={of ? dollars(of.limit) : "None"}>
      {of && <Meter label="Monthly cap used" used={of.spent} limit={of.limit} />}
      <small>
        {of ? `The account has spent ${dollars(of.spent)}` : "The operator sets it in config.toml"}
      </small>
    </Stat>
  );
}
