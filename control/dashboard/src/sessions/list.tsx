import type { VNode } from "preact";

import type { Session } from "../../schema";
import { answer, api } from "../api/client";
import { useQuery } from "../api/query";
import { count, dollars, duration, printable } from "../ui/format";
import { Card, Page } from "../ui/layout";
import { link, place } from "../ui/location";
import { Status, Trust, When } from "../ui/marks";
import { Empty, Loaded } from "../ui/states";
import { useStore } from "../ui/store";
import { Table } from "../ui/table";

export function SessionsPage(): VNode {
  const page = Number(useStore(place).params.get("page")) || 1;
  const query = useQuery(`${page}`, () =>
    answer(api.GET("/v1/sessions", { params: { query: { page, per_page: 50 } } })),
  );
  const pages = query.data?.pagination.total_pages ?? 0;
  return (
    <Page title="Sessions" lead="Each stretch that a sandbox ran, with its replay.">
      <Card flush>
        <Loaded query={query}>{({ data }) => <SessionTable sessions={data} />}</Loaded>
      </Card>
      {pages > 1 && (
        <nav class="row" aria-label="More sessions">
          {page > 1 && (
            <a class="button" href={link`/sessions?page=${page - 1}`}>
              Newer
            </a>
          )}
          {page < pages && (
            <a class="button" href={link`/sessions?page=${page + 1}`}>
              Older
            </a>
          )}
          <span class="muted">
            Page {page} of {pages}
          </span>
        </nav>
      )}
    </Page>
  );
}

export function SessionTable({ sessions }: { sessions: Session[] }): VNode {
  return (
    <Table
      rows={sessions}
      keyOf={(it) => it.id}
      empty={<Empty title="No sessions">One opens whenever a sandbox starts or wakes.</Empty>}
      columns={[
        {
          title: "Session",
          cell: (it) => <a href={link`/sessions/${it.id}`}>{printable(it.name ?? it.id)}</a>,
        },
        { title: "Status", cell: (it) => <Status of={it.status} /> },
        { title: "Started", cell: (it) => <When at={it.started_at} /> },
        { title: "Model", cell: (it) => it.model },
        { title: "Trust", cell: (it) => <Trust score={it.trust_score} /> },
        {
          title: "Length",
          numeric: true,
          cell: (it) =>
            duration(it.duration_ms ?? Math.max(Date.now() - Date.parse(it.started_at), 0)),
        },
        { title: "Events", numeric: true, cell: (it) => count(it.event_count) },
        { title: "Cost", numeric: true, cell: (it) => dollars(it.total_cost) },
      ]}
    />
  );
}
