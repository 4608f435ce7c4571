import type { VNode } from "preact";
import { useState } from "preact/hooks";

import type { ApiKey } from "../../../schema";
import { answer, api, byId } from "../../api/client";
import { useQuery } from "../../api/query";
import { Ask } from "../../ui/actions";
import { Field, type Filled } from "../../ui/form";
import { printable } from "../../ui/format";
import { Card, Page } from "../../ui/layout";
import { Status, When } from "../../ui/marks";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { ShownOnce } from "../parts/shown-once";
import { Logins } from "./logins";

const SCOPES: [string, string][] = [
  ["read_only", "Read only"],
  ["sandbox", "Sandboxes, pipelines and personas"],
  ["full", "Full: also keys, secrets and policy"],
];

export function ScopeField({ initial }: { initial: string }): VNode {
  return <Field label="Scope" name="scope" options={SCOPES} initial={initial} />;
}

const COLUMNS: Column<ApiKey>[] = [
  { title: "Name", cell: (it) => <strong>{printable(it.name)}</strong> },
  { title: "Starts with", cell: (it) => <code>{it.prefix}</code> },
  { title: "Scope", cell: (it) => <Status of={it.scope} /> },
  { title: "Made", cell: (it) => <When at={it.created_at} /> },
  { title: "Last used", cell: (it) => (it.last_used ? <When at={it.last_used} /> : "Never") },
  {
    title: "",
    cell: ({ id, name }) => (
      <Ask
        label="Revoke"
        look="danger"
        title={`Revoke ${name}?`}
        onSubmit={() => api.DELETE("/v1/account/keys/{id}", byId(id))}
      >
        <p>All that uses it is cut off, as is any browser that signed in with it.</p>
      </Ask>
    ),
  },
];

export function Keys(): VNode {
  const query = useQuery("keys", () => answer(api.GET("/v1/account/keys")));
  const [secret, setSecret] = useState<string>();
  const create = async (filled: Filled) => {
    const body = { name: filled.text("name") ?? "", scope: filled.text("scope") };
    setSecret((await answer(api.POST("/v1/account/keys", { body }))).key);
  };
  const empty = <Empty title="No keys">Make one for a script, an SDK or another machine.</Empty>;
  return (
    <Page
      title="Keys and logins"
      lead="What can act as you. An owner sees every member's keys."
      actions={
        <>
          <a class="button" href="#/device">
            Approve a device
          </a>
          <Ask label="Make a key" title="Make a key" look="primary" onSubmit={create}>
            <Field label="Name" name="name" required hint="What it is for." />
            <ScopeField initial="sandbox" />
          </Ask>
        </>
      }
    >
      {secret && <ShownOnce title="Your new key" secret={secret} onDone={() => setSecret("")} />}
      <Card title="API keys" flush>
        <Loaded query={query}>
          {(rows) => <Table rows={rows} keyOf={(it) => it.id} columns={COLUMNS} empty={empty} />}
        </Loaded>
      </Card>
      <Logins />
    </Page>
  );
}
