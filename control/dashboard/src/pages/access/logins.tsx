import type { VNode } from "preact";

import type { BrowserLogin } from "../../../schema";
import { answer, api, byId } from "../../api/client";
import { useQuery } from "../../api/query";
import { Action } from "../../ui/actions";
import { Card } from "../../ui/layout";
import { Badge, When } from "../../ui/marks";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";

const COLUMNS: Column<BrowserLogin>[] = [
  { title: "Browser", cell: (it) => it.user_agent || "Unknown" },
  { title: "From", cell: (it) => it.ip },
  { title: "Signed in", cell: (it) => <When at={it.created_at} /> },
  { title: "Last used", cell: (it) => <When at={it.last_active_at} /> },
  {
    title: "",
    cell: ({ id, current }) =>
      current ? (
        <Badge tone="good">this browser</Badge>
      ) : (
        <Action look="danger" run={() => api.DELETE("/v1/account/sessions/{id}", byId(id))}>
          Sign it out
        </Action>
      ),
  },
];

export function Logins(): VNode {
  const query = useQuery("logins", () => answer(api.GET("/v1/account/sessions")));
  const empty = <Empty title="No browser is signed in" />;
  return (
    <Card title="Browser logins" flush>
      <Loaded query={query}>
        {(rows) => <Table rows={rows} keyOf={(it) => it.id} columns={COLUMNS} empty={empty} />}
      </Loaded>
    </Card>
  );
}
