/** The terms on which a persona works, as fields: for hiring one, and for changing it. */

import type { VNode } from "preact";

import type { Persona, PersonaSettings } from "../../../schema";
import { Field, type Filled } from "../../ui/form";
import { TIERS } from "../parts/gate";

interface TermsProps {
  initial: Pick<PersonaSettings, "job_title" | "autonomy" | "budget"> &
    Partial<Pick<Persona, "id" | "manager_id">>;
  /** All of the account's personas. */
  staff: Persona[];
}

export function Terms({ initial, staff }: TermsProps): VNode {
  const managers = staff
    .filter((it) => it.id !== initial.id && it.status !== "offboarded")
    .map((it): [string, string] => [it.id, it.name]);
  return (
    <>
      <Field label="Job title" name="title" required initial={initial.job_title} />
      <div class="fields">
        <Field label="Tier" name="tier" options={TIERS} initial={initial.autonomy} />
        <Field
          label="Budget in dollars"
          name="budget"
          type="number"
          initial={initial.budget}
          placeholder="No limit"
        />
        <Field
          label="Manager"
          name="manager"
          options={[["", "None"], ...managers]}
          initial={initial.manager_id}
        />
      </div>
    </>
  );
}

export function termsOf(filled: Filled): PersonaSettings {
  // The server reads a budget of zero as no limit, which is not what a person means by it.
  if (filled.number("budget") === 0)
    throw new Error("a budget cannot be 0; give more, or leave it empty for no limit");
  return {
    job_title: filled.text("title"),
    autonomy: filled.text("tier"),
    budget: filled.number("budget") ?? 0,
    manager: filled.exact("manager"),
  };
}
