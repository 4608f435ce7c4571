import type { VNode } from "preact";

import type { Port } from "../../schema";
import { answer, api, byId } from "../api/client";
import { useQuery } from "../api/query";
import { Action, Ask, Copy } from "../ui/actions";
import { Field, type Filled } from "../ui/form";
import { Card } from "../ui/layout";
import { Empty, Loaded } from "../ui/states";
import { Table } from "../ui/table";

export function Previews({ id }: { id: string }): VNode {
  const ports = useQuery(id, () => answer(api.GET("/v1/sandboxes/{id}/ports", byId(id))));
  return (
    <Card flush>
      <Loaded query={ports}>
        {(rows) => (
          <Table
            rows={rows}
            keyOf={(it) => it.port}
            empty={
              <Empty title="Nothing listens">
                Start a server in the sandbox, and its address appears here.
              </Empty>
            }
            columns={[
              { title: "Port", cell: (it) => <strong>{it.port}</strong> },
              { title: "Address", cell: (it) => it.preview_url && reachable(it.preview_url) },
              {
                title: "Open to",
                cell: (it) =>
                  it.protected ? "Those with the password" : "Anyone with the address",
              },
              {
                title: "",
                cell: (it) => it.preview_url && <Buttons id={id} port={it} url={it.preview_url} />,
              },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

/** Through `ssh -L`, the server is on another port than it knows of. */
function reachable(address: string): string {
  const url = new URL(address);
  if (url.hostname.endsWith(".localhost")) url.port = location.port;
  return url.href;
}

function Buttons({ id, port: { port }, url }: { id: string; port: Port; url: string }): VNode {
  const params = { path: { id, port } };
  // In a tab of its own, which knows nothing of this one: the page is the guest's.
  const visit = async () => {
    const link = await answer(api.POST("/v1/sandboxes/{id}/ports/{port}/link", { params }));
    open(reachable(link.url), "_blank", "noopener,noreferrer");
  };
  const protect = (filled: Filled) =>
    api.POST("/v1/sandboxes/{id}/ports/{port}/protect", {
      params,
      body: { password: filled.exact("password") },
    });
  return (
    <>
      <Action run={visit}>Open</Action>
      <Copy text={() => reachable(url)}>Copy</Copy>
      <Ask label="Protect" title={`A password for port ${port}`} onSubmit={protect}>
        <Field label="Password" name="password" type="password" required />
      </Ask>
    </>
  );
}
