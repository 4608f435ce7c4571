import type { VNode } from "preact";

import type { Secret } from "../../../schema";
import { answer, api } from "../../api/client";
import { useQuery } from "../../api/query";
import { Ask } from "../../ui/actions";
import { Field, type Filled } from "../../ui/form";
import { printable } from "../../ui/format";
import { Card, Page } from "../../ui/layout";
import { When } from "../../ui/marks";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { Codes } from "../parts/gate";

function store(filled: Filled, name: string, shared: boolean) {
  const body = { name, shared, value: filled.text("value") ?? "", hosts: filled.list("hosts") };
  return api.POST("/v1/secrets", { body });
}

const COLUMNS: Column<Secret>[] = [
  { title: "Name", cell: (it) => <strong class="mono">{printable(it.name)}</strong> },
  { title: "Sent only to", cell: (it) => <Codes of={it.hosts} /> },
  { title: "Used by", cell: (it) => (it.shared ? "Every member" : "You") },
  { title: "Changed", cell: (it) => <When at={it.updated_at} /> },
  {
    title: "",
    cell: ({ name, shared, hosts }) => (
      <>
        <Ask label="Replace" title={`Replace ${name}`} onSubmit={(it) => store(it, name, shared)}>
          <ValueAndHosts hosts={hosts} />
        </Ask>
        <Ask
          label="Delete"
          look="danger"
          title={`Delete ${name}?`}
          onSubmit={() =>
            api.DELETE("/v1/secrets/{name}", { params: { path: { name }, query: { shared } } })
          }
        >
          <p>It stops working at once in the sandboxes that have it.</p>
        </Ask>
      </>
    ),
  },
];

export function Secrets(): VNode {
  const query = useQuery("secrets", () => answer(api.GET("/v1/secrets")));
  const empty = (
    <Empty title="No secrets yet">
      Add a model's key, such as <code>ANTHROPIC_API_KEY</code>, for your agents to use.
    </Empty>
  );
  const add = (filled: Filled) => store(filled, filled.text("name") ?? "", filled.isOn("shared"));
  const keyOf = (it: Secret) => JSON.stringify([it.name, it.shared]);
  return (
    <Page
      title="Secrets"
      lead="A sandbox can use a secret, and cannot read it. Nor can this page."
      actions={
        <Ask label="Add a secret" title="Add a secret" submit="Save" look="primary" onSubmit={add}>
          <Field label="Name" name="name" required hint="It replaces a secret of the same name." />
          <ValueAndHosts hosts={[]} />
          <Field
            label="Share with every member"
            name="shared"
            type="checkbox"
            hint="Only an owner can."
          />
        </Ask>
      }
    >
      <Card flush>
        <Loaded query={query}>
          {(rows) => <Table rows={rows} keyOf={keyOf} columns={COLUMNS} empty={empty} />}
        </Loaded>
      </Card>
    </Page>
  );
}

function ValueAndHosts({ hosts }: { hosts: string[] }): VNode {
  return (
    <>
      <Field label="Value" name="value" type="password" required />
      <Field
        label="Hosts"
        name="hosts"
        initial={hosts.join(", ")}
        placeholder="api.example.com, *.example.net"
        hint="Who may get it. The keys of well-known models, GitHub and GitLab need none."
      />
    </>
  );
}
