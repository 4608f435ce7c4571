import type { VNode } from "preact";

import type { Sandbox, Snapshot } from "../../schema";
import { answer, api, byId, download } from "../api/client";
import { createSandbox } from "../api/progress";
import { useQuery } from "../api/query";
import { Action, Ask } from "../ui/actions";
import { Field, type Filled, type Submit } from "../ui/form";
import { bytes } from "../ui/format";
import { Card } from "../ui/layout";
import { go, link } from "../ui/location";
import { When } from "../ui/marks";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";

export function Snapshots({ sandbox }: { sandbox: Sandbox }): VNode {
  const { id, status, isolation } = sandbox;
  const snapshots = useQuery(id, () => answer(api.GET("/v1/sandboxes/{id}/snapshots", byId(id))));
  const take = (filled: Filled) =>
    api.POST("/v1/sandboxes/{id}/snapshots", {
      ...byId(id),
      body: { name: filled.text("name"), memory: filled.isOn("memory") },
    });
  const actions = status !== "destroyed" && (
    <Ask label="Take a snapshot" title="Take a snapshot" submit="Take" onSubmit={take}>
      <Field label="Name" name="name" placeholder="Optional" />
      {isolation === "vm" && (
        <Field label="With its memory, and so its processes" name="memory" type="checkbox" />
      )}
    </Ask>
  );
  return (
    <Card title="Snapshots" flush actions={actions}>
      <Loaded query={snapshots}>
        {(rows) => (
          <Table
            rows={rows}
            keyOf={(it) => it.id}
            empty={
              <Empty title="No snapshots">
                One keeps the files as they are, and outlasts the sandbox.
              </Empty>
            }
            columns={[
              { title: "Snapshot", cell: (it) => it.name || it.id },
              { title: "Taken", cell: (it) => <When at={it.created_at} /> },
              { title: "Cause", cell: (it) => it.trigger },
              { title: "Holds", cell: (it) => (it.has_memory ? "Files and memory" : "Files") },
              { title: "Size", numeric: true, cell: (it) => bytes(it.size_bytes) },
              { title: "", cell: (it) => <Buttons sandbox={sandbox} snapshot={it} /> },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function Buttons({ sandbox, snapshot }: { sandbox: Sandbox; snapshot: Snapshot }): VNode {
  const { id } = snapshot;
  const name = snapshot.name || id;
  const restore = () =>
    api.POST("/v1/snapshots/{id}/restore", {
      ...byId(id),
      body: { target_sandbox_id: sandbox.id },
    });
  const fork: Submit = async (filled, { report, signal }) => {
    const made = await createSandbox(
      { from_snapshot: id, name: filled.text("name") },
      report,
      signal,
    );
    go(link`/sandboxes/${made.id}?shell=1`);
  };
  return (
    <>
      {sandbox.status === "running" && (
        <Ask label="Restore" title={`Restore ${name}?`} onSubmit={restore}>
          <p>The sandbox loses every change to its files since then.</p>
        </Ask>
      )}
      <Ask label="Fork" title={`A new sandbox from ${name}`} onSubmit={fork}>
        <Field label="Name" name="name" placeholder="Optional" />
      </Ask>
      <Action run={() => download(`/v1/snapshots/${id}/download/content`, `${name}.tar.gz`)}>
        Download
      </Action>
      <Ask
        label="Delete"
        title={`Delete ${name}?`}
        look="danger"
        onSubmit={() => api.DELETE("/v1/snapshots/{id}", byId(id))}
      >
        <p>It cannot be brought back. Sandboxes that were made from it are not harmed.</p>
      </Ask>
    </>
  );
}
