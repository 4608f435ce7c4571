import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { CreatedAgentKey, Persona } from "../../../schema";
import { answer, api, byId } from "../../api/client";
import { useQuery } from "../../api/query";
import { Action, Ask } from "../../ui/actions";
import { count, dollars, printable } from "../../ui/format";
import { Card, Facts, Page, Stat } from "../../ui/layout";
import { link } from "../../ui/location";
import { Meter, Status, When } from "../../ui/marks";
import { ShownOnce } from "../parts/shown-once";
import { Unloaded } from "../parts/unloaded";
import { Duties, Kpis } from "./duties";
import { Shifts, StartShift } from "./shifts";
import { Terms, termsOf } from "./terms";

const PARENT: [string, string] = ["Personas", "#/personas"];

export function PersonaPage({ id }: { id: string }): VNode {
  const [credential, setCredential] = useState<CreatedAgentKey>();
  const { data, error } = useQuery(id, () =>
    Promise.all([answer(api.GET("/v1/personas/{id}", byId(id))), answer(api.GET("/v1/personas"))]),
  );
  if (!data) return <Unloaded title="Persona" parent={PARENT} error={error} />;
  const [persona, staff] = data;
  return (
    <Page
      title={persona.name}
      parent={PARENT}
      badges={<Status of={persona.status} />}
      lead={printable(persona.job_title)}
      actions={
        <>
          {persona.status !== "offboarded" && <Changes persona={persona} staff={staff} />}
          {persona.status === "active" && <StartShift persona={persona} reveal={setCredential} />}
        </>
      }
    >
      {credential && (
        <ShownOnce
          title="The shift's credential"
          secret={credential.key}
          onDone={() => setCredential(undefined)}
        >
          <Facts of={{ "MCP server": credential.mcp_url }} />
        </ShownOnce>
      )}
      <Figures persona={persona} />
      <div class="columns">
        <Kpis of={persona.kpis} measured />
        <Team persona={persona} staff={staff} />
      </div>
      <Shifts persona={persona.id} />
      <Duties {...persona} />
    </Page>
  );
}

function Figures({ persona }: { persona: Persona }): VNode {
  const { cost, budget, trust_score, trust_lowest } = persona;
  return (
    <div class="stats">
      <Stat label="Cost" value={dollars(cost)}>
        {budget != null && <Meter label="Budget used" used={cost} limit={budget} />}
        <small>{budget == null ? "No budget" : `of ${dollars(budget)}`}</small>
      </Stat>
      <Stat label="Mean trust" value={String(trust_score ?? "None yet")}>
        {trust_lowest != null && <small>Lowest {trust_lowest}</small>}
      </Stat>
      <Stat label="Shifts begun" value={count(persona.shift_count)} />
      <Stat label="Tier" value={persona.autonomy}>
        {persona.tier_enforced ? (
          <small>Enforced</small>
        ) : (
          <small class="warn">Not enforced on its harness's own tools</small>
        )}
      </Stat>
    </div>
  );
}

interface StaffProps {
  persona: Persona;
  staff: Persona[];
}

function Team({ persona, staff }: StaffProps): VNode {
  const linked = (some: Persona[]) =>
    some.length ? (
      <span class="row">
        {some.map((it) => (
          <a href={link`/personas/${it.id}`}>{printable(it.name)}</a>
        ))}
      </span>
    ) : (
      "None"
    );
  const { role_id, role_version } = persona;
  return (
    <Card title="Team">
      <Facts
        of={{
          Manager: linked(staff.filter((it) => it.id === persona.manager_id)),
          Reports: linked(staff.filter((it) => it.manager_id === persona.id)),
          Hired: <When at={persona.created_at} />,
          From: role_id && (
            <a href={link`/roles/${role_id}?version=${role_version ?? ""}`}>
              Version {role_version} of a role
            </a>
          ),
        }}
      />
    </Card>
  );
}

function Changes({ persona, staff }: StaffProps): VNode {
  const [it, name] = [byId(persona.id), persona.name];
  return (
    <>
      <Ask
        label="Offboard"
        look="danger"
        title={`Offboard ${name}?`}
        onSubmit={() => api.POST("/v1/personas/{id}/offboard", it)}
      >
        <p>Its shifts end, and it never works again. Its reports move up, and its history stays.</p>
      </Ask>
      {persona.status === "paused" ? (
        <Action run={() => api.POST("/v1/personas/{id}/resume", it)}>Resume</Action>
      ) : (
        <Ask
          label="Pause"
          title={`Pause ${name}?`}
          onSubmit={() => api.POST("/v1/personas/{id}/pause", it)}
        >
          <p>Its shifts end, and it starts none until it is resumed.</p>
        </Ask>
      )}
      <Ask
        label="Edit"
        title={`Edit ${name}`}
        submit="Save"
        onSubmit={(filled) => api.PUT("/v1/personas/{id}", { ...it, body: termsOf(filled) })}
      >
        <Terms initial={persona} staff={staff} />
        <small>A new tier holds at once, and the rest from the next shift.</small>
      </Ask>
    </>
  );
}
