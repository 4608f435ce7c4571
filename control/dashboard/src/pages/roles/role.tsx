import type { VNode } from "preact";

import type { Persona, Role } from "../../../schema";
import { answer, api, byId } from "../../api/client";
import { useQuery } from "../../api/query";
import { Ask } from "../../ui/actions";
import { Field, type Filled } from "../../ui/form";
import { counted, dollars, printable, printableLines } from "../../ui/format";
import { Card, Facts, Page } from "../../ui/layout";
import { go, link } from "../../ui/location";
import { When } from "../../ui/marks";
import { Notice } from "../../ui/states";
import { useParam } from "../parts/filters";
import { Unloaded } from "../parts/unloaded";
import { Duties, Kpis } from "../personas/duties";
import { Terms, termsOf } from "../personas/terms";
import { RoleBadges, SHIPPED, stars } from "./list";

const PARENT: [string, string] = ["Roles", "#/roles"];

export function RolePage({ id }: { id: string }): VNode {
  const version = Number(useParam("version")) || undefined;
  // It does not poll, so that a new version cannot replace the one that is being read.
  const { data, error } = useQuery(
    JSON.stringify([id, version]),
    () =>
      Promise.all([
        answer(api.GET("/v1/roles/{id}", { params: { path: { id }, query: { version } } })),
        answer(api.GET("/v1/personas")),
        answer(api.GET("/v1/account")),
      ]),
    0,
  );
  if (!data) return <Unloaded title="Role" parent={PARENT} error={error} />;
  const [role, staff, account] = data;
  const { definition } = role;
  return (
    <Page
      title={definition.name}
      parent={PARENT}
      badges={<RoleBadges role={role} />}
      lead={printable(definition.job_title)}
      actions={<RoleActions role={role} staff={staff} />}
    >
      {![SHIPPED, account.id].includes(role.account_id) && (
        <Notice text="another account wrote this, and its shifts use your secrets; read its harness before you hire from it" />
      )}
      <div class="columns">
        <About role={role} />
        <Kpis of={definition.kpis?.map((kpi) => ({ kpi })) ?? []} />
      </div>
      <Duties {...definition} />
    </Page>
  );
}

function About({ role }: { role: Role }): VNode {
  const { id, version, latest_version, forked_from, forked_from_version, definition } = role;
  return (
    <Card title="About">
      <div class="stack">
        {definition.description && <p class="message">{printableLines(definition.description)}</p>}
        <Facts
          of={{
            "Starts at": definition.autonomy ?? "probation",
            Budget: definition.budget ? dollars(definition.budget) : "No limit",
            Version: (
              <span class="row">
                {version} of {latest_version}
                {version > 1 && <a href={link`/roles/${id}?version=${version - 1}`}>Older</a>}
                {version < latest_version && (
                  <a href={link`/roles/${id}?version=${version + 1}`}>Newer</a>
                )}
              </span>
            ),
            Published: <When at={role.published_at} />,
            "Forked from": forked_from && (
              <a href={link`/roles/${forked_from}?version=${forked_from_version ?? ""}`}>
                Version {forked_from_version} of another role
              </a>
            ),
            Hires: role.installs,
            Rating: stars(role),
          }}
        />
      </div>
    </Card>
  );
}

function RoleActions({ role, staff }: { role: Role; staff: Persona[] }): VNode {
  const { name } = role.definition;
  const params = { path: { id: role.id }, query: { version: role.version } };
  const rate = (filled: Filled) => {
    const body = { stars: Number(filled.exact("stars")) };
    return api.PUT("/v1/roles/{id}/rating", { ...byId(role.id), body });
  };
  const fork = async (filled: Filled) => {
    const body = { name: filled.text("name") ?? "" };
    go(link`/roles/${(await answer(api.POST("/v1/roles/{id}/fork", { params, body }))).id}`);
  };
  const hire = async (filled: Filled) => {
    const body = { ...termsOf(filled), name: filled.text("name") };
    go(link`/personas/${(await answer(api.POST("/v1/roles/{id}/install", { params, body }))).id}`);
  };
  return (
    <>
      <Ask label="Rate" title={`Rate ${name}`} onSubmit={rate}>
        <Field
          label="Stars"
          name="stars"
          options={[5, 4, 3, 2, 1].map((n) => [String(n), counted(n, "star")])}
          hint="It replaces any rating that you gave before."
        />
      </Ask>
      <Ask label="Fork" title={`Fork ${name}`} onSubmit={fork}>
        <Field label="Name" name="name" required hint="The copy is your account's, and private." />
      </Ask>
      <Ask label="Hire" title={`Hire from ${name}`} look="primary" onSubmit={hire}>
        <Field label="Name" name="name" required />
        <Terms initial={role.definition} staff={staff} />
      </Ask>
    </>
  );
}
