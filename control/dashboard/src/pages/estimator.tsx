import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { Estimate } from "../../schema";
import { answer, api } from "../api/client";
import { Field, type Filled, Form } from "../ui/form";
import { dollars } from "../ui/format";
import { Card, Facts, Page } from "../ui/layout";
import { Empty } from "../ui/states";
import { Costs } from "./spending/figures";

const NUMBERS = [
  "sessions",
  "cpus",
  "memory_mb",
  "tokens_in",
  "tokens_out",
  "price_in",
  "price_out",
];

export function Estimator(): VNode {
  const [result, setResult] = useState<{ estimate: Estimate; sessions: number }>();
  const ask = async (filled: Filled) => {
    setResult(undefined);
    const query = {
      ...Object.fromEntries(NUMBERS.map((name) => [name, filled.number(name)])),
      seconds: Math.ceil(60 * (filled.number("minutes") ?? 0)),
      model: filled.text("model"),
    };
    const estimate = await answer(api.GET("/v1/billing/estimate", { params: { query } }));
    setResult({ estimate, sessions: filled.number("sessions") ?? 1 });
  };
  return (
    <Page title="Estimator" lead="What some sessions would cost at this server's prices.">
      <div class="columns">
        <Card title="The work">
          <Form submit="Estimate" onSubmit={ask}>
            <div class="fields">
              <Field label="Sessions" name="sessions" type="number" initial={20} />
              <Field label="Minutes each" name="minutes" type="number" initial={25} />
            </div>
            <div class="fields">
              <Field label="vCPUs" name="cpus" type="number" initial={2} />
              <Field label="Memory in MiB" name="memory_mb" type="number" initial={512} />
            </div>
            <div class="fields">
              <Field label="Tokens in, each" name="tokens_in" type="number" initial={120_000} />
              <Field label="Tokens out, each" name="tokens_out" type="number" initial={20_000} />
            </div>
            <Field
              label="Model"
              name="model"
              initial="claude-sonnet-4-6"
              hint="Its listed prices apply, unless you give others in dollars."
            />
            <div class="fields">
              <Field label="A million in" name="price_in" type="number" placeholder="As listed" />
              <Field label="A million out" name="price_out" type="number" placeholder="As listed" />
            </div>
          </Form>
        </Card>
        <div class="stack" aria-live="polite">
          {result ? (
            <Result {...result} />
          ) : (
            <Card>
              <Empty title="No estimate yet">Describe the work, and press Estimate.</Empty>
            </Card>
          )}
        </div>
      </div>
    </Page>
  );
}

function Result({ estimate, sessions }: { estimate: Estimate; sessions: number }): VNode {
  return (
    <>
      <div class="stats">
        <Costs of={estimate} />
      </div>
      <Card title="How it is priced">
        <Facts
          of={{
            "Each session": sessions > 0 && dollars(estimate.total_cost / sessions),
            "Compute tier": `${estimate.tier}, at ${dollars(estimate.per_minute)} a minute`,
            "A million tokens in": `${dollars(estimate.price_in)}, with none cached`,
            "A million tokens out": dollars(estimate.price_out),
          }}
        />
      </Card>
    </>
  );
}
