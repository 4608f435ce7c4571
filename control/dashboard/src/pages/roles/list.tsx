import type { VNode } from "preact";

import type { Category, Role } from "../../../schema";
import { answer, api } from "../../api/client";
import { useQuery } from "../../api/query";
import { counted, printable } from "../../ui/format";
import { Card, Page } from "../../ui/layout";
import { link } from "../../ui/location";
import { Badge } from "../../ui/marks";
import { Empty, Loaded } from "../../ui/states";
import { Choice, Pager, setFilter, useChoice, useOffset, useParam } from "../parts/filters";

const CATEGORIES: Record<Category | "all", string> = {
  all: "Every category",
  engineering: "Engineering",
  security: "Security",
  data: "Data",
  operations: "Operations",
  design: "Design",
  finance: "Finance",
  marketing: "Marketing",
  sales: "Sales",
  support: "Support",
};

/** The account of the roles that come with Caged. */
export const SHIPPED = "caged";

export function stars({ rating, rating_count }: Role): string {
  return rating == null ? "Not rated" : `${rating.toFixed(1)} of 5, from ${rating_count}`;
}

export function RoleBadges({ role }: { role: Role }): VNode {
  return (
    <>
      <Badge>{role.definition.category}</Badge>
      <Badge>{role.account_id === SHIPPED ? "built in" : role.visibility}</Badge>
      {role.verified && <Badge tone="good">verified</Badge>}
    </>
  );
}

export function Roles(): VNode {
  const [q, category, offset] = [useParam("q"), useChoice("category", CATEGORIES), useOffset()];
  const query = { q, category: category === "all" ? undefined : category, offset };
  const found = useQuery(
    JSON.stringify(query),
    () => answer(api.GET("/v1/roles", { params: { query } })),
    30_000,
  );
  return (
    <Page title="Roles" lead="Templates from which to hire a persona.">
      <div class="row role-search" role="search">
        <input
          type="search"
          aria-label="Search"
          placeholder="Search"
          value={q ?? ""}
          onInput={(event) => setFilter("q", event.currentTarget.value)}
        />
        <Choice label="Category" name="category" of={CATEGORIES} />
      </div>
      <Loaded query={found}>
        {(roles) => (
          <>
            {roles.length ? (
              <div class="tiles">
                {roles.map((role) => (
                  <Tile key={role.id} role={role} />
                ))}
              </div>
            ) : (
              <Card>
                <Empty title="No role matches">
                  Try other words, or add your own with <code>caged role publish -f FILE</code>.
                </Empty>
              </Card>
            )}
            <Pager shown={roles.length} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function Tile({ role }: { role: Role }): VNode {
  const { name, job_title, description = "" } = role.definition;
  return (
    <article class="card padded">
      <h2>
        <a href={link`/roles/${role.id}`}>{printable(name)}</a>
      </h2>
      <strong class="clipped">{printable(job_title)}</strong>
      <p class="muted excerpt">{printable(description)}</p>
      <div class="row">
        <RoleBadges role={role} />
      </div>
      <small>
        {counted(role.installs, "hire")} · {stars(role)}
      </small>
    </article>
  );
}
