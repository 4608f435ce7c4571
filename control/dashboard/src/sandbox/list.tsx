import type { VNode } from "preact";

import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import { counted, dollars, printable } from "../ui/format";
import { Card, Page, Tabs } from "../ui/layout";
import { link, place } from "../ui/location";
import { Spent, Trust, When } from "../ui/marks";
import { Empty, Loaded } from "../ui/states";
import { useStore } from "../ui/store";
import { Table } from "../ui/table";
import { Create } from "./create";
import { SandboxStatus } from "./status";

export function SandboxesPage(): VNode {
  const all = useStore(place).params.has("all");
  const query = useQuery(
    String(all),
    () => answer(api.GET("/v1/sandboxes", { params: { query: { all } } })),
    2000,
  );
  const running = query.data?.filter((it) => it.status === "running").length ?? 0;
  const spent = query.data?.reduce((sum, it) => sum + it.total_cost, 0) ?? 0;
  const lead = query.data?.length
    ? `${running} running, of ${counted(query.data.length, "sandbox", "sandboxes")} that have cost ${dollars(spent)}.`
    : "Where agents work, each behind a meter and a recorder.";
  const empty = (
    <Empty title="No sandboxes">
      Make one here, or run <code>caged up</code> in a repository.
    </Empty>
  );
  return (
    <Page title="Sandboxes" lead={lead} actions={<Create />}>
      <Tabs
        current={all ? "With the destroyed" : "Current"}
        of={[
          ["Current", "#/sandboxes"],
          ["With the destroyed", "#/sandboxes?all"],
        ]}
      />
      <Card flush>
        <Loaded query={query}>
          {(sandboxes) => (
            <Table
              rows={sandboxes}
              keyOf={(it) => it.id}
              empty={empty}
              columns={[
                {
                  title: "Sandbox",
                  cell: (it) => (
                    <a href={link`/sandboxes/${it.id}`}>{printable(it.name ?? it.id)}</a>
                  ),
                },
                { title: "Status", cell: (it) => <SandboxStatus of={it} /> },
                { title: "Template", cell: (it) => it.template },
                { title: "Isolation", cell: (it) => it.isolation },
                { title: "Created", cell: (it) => <When at={it.created_at} /> },
                { title: "Trust", cell: (it) => <Trust score={it.trust_score} /> },
                {
                  title: "Cost",
                  numeric: true,
                  cell: (it) => <Spent cost={it.total_cost} budget={it.budget} />,
                },
              ]}
            />
          )}
        </Loaded>
      </Card>
    </Page>
  );
}
