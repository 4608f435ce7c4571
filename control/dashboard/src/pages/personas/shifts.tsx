import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { CreatedAgentKey, Persona, Shift } from "../../../schema";
import { answer, api, byId } from "../../api/client";
import { useQuery } from "../../api/query";
import { IsolationField } from "../../sandbox/isolation";
import { Ask, Dialog } from "../../ui/actions";
import { Field, type Submit } from "../../ui/form";
import { dollars, printable, printableLines } from "../../ui/format";
import { Card, Facts } from "../../ui/layout";
import { link } from "../../ui/location";
import { Status, Trust, When } from "../../ui/marks";
import { Empty, Loaded, Notice } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { toast } from "../../ui/toasts";
import { Pager, useOffset } from "../parts/filters";
import { Output } from "../parts/values";

const NO_TASK = "For an agent outside";

const COLUMNS: Column<Shift>[] = [
  { title: "Task", cell: (it) => <div class="excerpt">{printable(it.task ?? NO_TASK)}</div> },
  { title: "Status", cell: (it) => <Status of={it.status} /> },
  { title: "Started", cell: (it) => <When at={it.started_at} /> },
  { title: "Trust", cell: (it) => it.trust_score != null && <Trust score={it.trust_score} /> },
  { title: "Cost", cell: (it) => it.cost != null && dollars(it.cost), numeric: true },
  {
    title: "Where",
    cell: ({ sandbox_id, session_id }) => (
      <span class="row">
        <a href={link`/sandboxes/${sandbox_id}`}>Sandbox</a>
        {session_id && <a href={link`/sessions/${session_id}`}>Session</a>}
      </span>
    ),
  },
  { title: "", cell: (it) => <ShiftActions shift={it} /> },
];

export function Shifts({ persona }: { persona: string }): VNode {
  const offset = useOffset();
  const query = useQuery(`${persona} ${offset}`, () =>
    answer(api.GET("/v1/shifts", { params: { query: { persona, offset } } })),
  );
  const empty = (
    <Empty title="No shifts">A member sees those that they started, and an owner all.</Empty>
  );
  return (
    <Card title="Shifts" flush>
      <Loaded query={query}>
        {(rows) => (
          <>
            <Table rows={rows} keyOf={(it) => it.id} columns={COLUMNS} empty={empty} />
            <Pager shown={rows.length} />
          </>
        )}
      </Loaded>
    </Card>
  );
}

function ShiftActions({ shift }: { shift: Shift }): VNode {
  const [isOpen, setOpen] = useState(false);
  const end = () => api.POST("/v1/shifts/{id}/end", byId(shift.id));
  return (
    <>
      {shift.status === "active" && (
        <Ask label="End" look="danger" title="End this shift?" onSubmit={end}>
          <p>Its credential is revoked, and its sandbox is stopped with its files.</p>
        </Ask>
      )}
      <button aria-haspopup="dialog" onClick={() => setOpen(true)}>
        Details
      </button>
      {isOpen && (
        <Dialog title="Shift" onClose={() => setOpen(false)}>
          <div class="stack">
            <Details id={shift.id} />
            <button onClick={() => setOpen(false)}>Close</button>
          </div>
        </Dialog>
      )}
    </>
  );
}

/** A list leaves the output out. */
function Details({ id }: { id: string }): VNode {
  return (
    <Loaded query={useQuery(id, () => answer(api.GET("/v1/shifts/{id}", byId(id))), 2000)}>
      {(shift) => (
        <>
          <p class="message">{printableLines(shift.task ?? NO_TASK)}</p>
          {shift.notices.map((text) => (
            <Notice text={text} />
          ))}
          <Facts
            of={{
              Status: <Status of={shift.status} />,
              Reason: shift.reason,
              "Exit code": shift.exit_code,
              Tier: shift.autonomy,
              [shift.ended_at ? "Ended" : "Expires"]: (
                <When at={shift.ended_at ?? shift.expires_at} />
              ),
            }}
          />
          {shift.task && <Output text={shift.output ?? ""} />}
        </>
      )}
    </Loaded>
  );
}

interface StartProps {
  persona: Persona;
  /** Takes the credential of a shift that has no task. */
  reveal: (credential: CreatedAgentKey) => void;
}

export function StartShift({ persona, reveal }: StartProps): VNode {
  const start: Submit = async (filled, { report, signal }) => {
    const [task, hours] = [filled.text("task"), filled.number("hours")];
    const sandbox = {
      repo: filled.text("repo"),
      budget: filled.number("budget"),
      isolation: filled.text("isolation"),
      secrets: filled.list("secrets"),
    };
    const body = { task, sandbox, expires_in: hours && Math.ceil(hours * 3600) };
    report("Setting its sandbox up");
    const started = await answer(
      api.POST("/v1/personas/{id}/shifts", { ...byId(persona.id), body, signal }),
    );
    for (const notice of started.shift.notices) toast(notice);
    if (!task) reveal(started.credential);
  };
  return (
    <Ask
      label="Start a shift"
      title={`A shift for ${persona.name}`}
      look="primary"
      onSubmit={start}
    >
      <Field
        label="Task"
        name="task"
        type="lines"
        hint="Without one, you get a credential for an agent that runs outside."
      />
      <Field label="Repository" name="repo" placeholder="https://" />
      <Field label="Secrets" name="secrets" hint="The names of any that its harness lacks." />
      <div class="fields">
        <Field label="Budget in dollars" name="budget" type="number" />
        <Field label="Hours at most" name="hours" type="number" placeholder="8" />
        <IsolationField />
      </div>
    </Ask>
  );
}
