import type { VNode } from "preact";

import type { Persona } from "../../../schema";
import { printable } from "../../ui/format";
import { link } from "../../ui/location";
import { Spent, Status } from "../../ui/marks";
import { useCentredOn } from "../parts/centre";

/** Nested lists, which the styles draw as a tree. */
export function OrgChart({ staff }: { staff: Persona[] }): VNode {
  const ids = new Set(staff.map((it) => it.id));
  const under = (manager?: string) =>
    staff.filter((it) => (ids.has(it.manager_id ?? "") ? it.manager_id : undefined) === manager);
  const team = (members: Persona[], label: string): VNode | false =>
    members.length > 0 && (
      <ul aria-label={printable(label)}>
        {members.map((it) => (
          <li key={it.id}>
            <a class="post" href={link`/personas/${it.id}`}>
              <span class="row">
                <strong class="clipped">{printable(it.name)}</strong>
                <Status of={it.status} />
              </span>
              <span class="clipped">{printable(it.job_title)}</span>
              <small>
                {it.autonomy} · <Spent cost={it.cost} />
              </small>
            </a>
            {team(under(it.id), `Reports to ${it.name}`)}
          </li>
        ))}
      </ul>
    );
  return (
    <div ref={useCentredOn(".post")} class="org">
      {team(under(), "Org chart")}
    </div>
  );
}
