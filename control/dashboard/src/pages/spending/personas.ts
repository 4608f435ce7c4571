/** Finds whose a sandbox's spending was, from the shifts that were worked in it. */

import type { Shift, Spending } from "../../../schema";
import { answer, api } from "../../api/client";
import { count } from "../../ui/format";
import { link } from "../../ui/location";
import { PAGE } from "../parts/filters";
import type { Share } from "./split";

const MAX_SHIFTS = 20 * PAGE;

/** Less than this is what rounding leaves over. */
const DUST = 1e-10;

interface PersonaShares {
  /** Takes spending by sandbox, the oldest period first. Its shares add up to the same sum. */
  of: (spending: Spending) => Share[];
  notice?: string;
}

async function shiftsSince(day: string): Promise<{ shifts: Shift[]; isWhole: boolean }> {
  const shifts: Shift[] = [];
  while (shifts.length < MAX_SHIFTS) {
    const query = { offset: shifts.length };
    const page = await answer(api.GET("/v1/shifts", { params: { query } }));
    shifts.push(...page);
    if (page.length < PAGE || page.some((it) => it.started_at < day))
      return { shifts, isWhole: true };
  }
  return { shifts, isWhole: false };
}

export async function personaShares(since: string): Promise<PersonaShares> {
  const { shifts, isWhole } = await shiftsSince(since);
  const personas = await answer(api.GET("/v1/personas", { params: { query: { all: true } } }));
  const names = new Map(personas.map((it) => [it.id, it.name]));
  // What a sandbox spends after its shift is not the persona's.
  const claims = new Map(
    shifts.map((shift) => {
      return [shift.sandbox_id, { shift, left: shift.ended_at ? (shift.cost ?? 0) : Infinity }];
    }),
  );

  const of = ({ from, groups }: Spending) =>
    groups.flatMap(({ key, total_cost }): Share[] => {
      const nobody = { key: "", name: "No persona", cost: total_cost };
      const claim = claims.get(key ?? "");
      if (!claim || (claim.shift.ended_at ?? from) < from) return [nobody];
      const cost = claim.left > total_cost - DUST ? total_cost : Math.max(claim.left, 0);
      claim.left -= cost;
      const id = claim.shift.persona_id;
      return [
        { key: id, name: names.get(id) ?? id, href: link`/personas/${id}`, cost },
        { ...nobody, cost: total_cost - cost },
      ];
    });
  const notice = `only the newest ${count(MAX_SHIFTS)} shifts were read, and older ones count as no persona's; choose a shorter range`;
  return { of, notice: isWhole ? undefined : notice };
}
