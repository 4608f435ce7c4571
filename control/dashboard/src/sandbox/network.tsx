/** Where a sandbox has tried to go, and where it may. */

import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";

import type { Event, Sandbox } from "../../schema";
import { answer, api, byId } from "../api/client";
import { follow } from "../api/events";
import { fields, text } from "../replay/fields";
import { describe } from "../replay/narration";
import { Ask } from "../ui/actions";
import { Field, type Filled } from "../ui/form";
import { printable } from "../ui/format";
import { Card } from "../ui/layout";
import { link } from "../ui/location";
import { Badge } from "../ui/marks";
import { Empty, Loaded, Notice } from "../ui/states";
import { Table } from "../ui/table";
import { NETWORK_MODES } from "./create";

const MAX_ROWS = 200;
/** The rules that a longer allowlist overcomes. The others hold in every mode. */
const POLICY_RULES = ["allowlist", "none"];

export function Network({ sandbox }: { sandbox: Sandbox }): VNode {
  const { id, network_mode, allowlist } = sandbox;
  const [log, setLog] = useState<{ data?: Event[]; error?: Error }>({});
  useEffect(() => {
    const left = new AbortController();
    const take = (events: Event[]) => {
      const flows = events.filter(
        (it) => it.type === "network" && it.source === "host" && !describe(it).isMinor,
      );
      setLog((old) =>
        old.data && !flows.length
          ? old
          : { data: [...flows.reverse(), ...(old.data ?? [])].slice(0, MAX_ROWS) },
      );
    };
    follow("/v1/sandboxes/{id}/events", id, take, left.signal).catch((error: unknown) =>
      setLog({ error: error as Error }),
    );
    return () => left.abort();
  }, [id]);

  const isLive = sandbox.status !== "destroyed";
  const reach =
    network_mode === "allowlist"
      ? allowlist.join(", ") || "nothing"
      : network_mode === "full"
        ? "the internet"
        : "nothing";
  const actions = (
    <>
      <small>May reach {printable(reach)}</small>
      {isLive && <Policy sandbox={sandbox} />}
    </>
  );
  return (
    <Card title="Network log" flush actions={actions}>
      <Loaded query={log}>
        {(events) => (
          <Table
            rows={events}
            keyOf={(it) => it.id}
            empty={
              <Empty title="No traffic yet">Each lookup, connection and denial appears here.</Empty>
            }
            columns={[
              {
                title: "Time",
                cell: (it) => (
                  <a class="figure" href={link`/sessions/${it.session_id}?at=${it.sequence}`}>
                    {new Date(it.timestamp).toLocaleTimeString()}
                  </a>
                ),
              },
              {
                title: "Kind",
                cell: (it) => (
                  <Badge tone={describe(it).isProblem ? "bad" : "plain"}>
                    {describe(it).label}
                  </Badge>
                ),
              },
              { title: "What", cell: (it) => describe(it).detail },
              { title: "", cell: (it) => isLive && <Allow sandbox={sandbox} event={it} /> },
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}

function Allow({ sandbox, event }: { sandbox: Sandbox; event: Event }): VNode | null {
  const { id, network_mode } = sandbox;
  const data = fields(event.data);
  const host = text(data.host);
  // The guest chose the name, and an entry with `*` or `/` would allow more than one host.
  const isOneHost = /^\w[\w.-]*$/.test(host);
  if (data.allowed || !isOneHost || !POLICY_RULES.includes(text(data.rule))) return null;
  if (
    network_mode === "full" ||
    (network_mode === "allowlist" && sandbox.allowlist.includes(host))
  ) {
    return <small>Allowed now</small>;
  }
  const allow = async () => {
    const now = await answer(api.GET("/v1/sandboxes/{id}", byId(id)));
    const allowlist = [...(now.network_mode === "allowlist" ? now.allowlist : []), host];
    await api.PUT("/v1/sandboxes/{id}/network", {
      ...byId(id),
      body: { network_mode: "allowlist", allowlist },
    });
  };
  return (
    <Ask label="Allow this host" title={`Allow ${host}?`} submit="Allow" onSubmit={allow}>
      <p>The sandbox can then send it anything that it holds, on any port.</p>
      {network_mode === "none" && (
        <Notice text="it has no network now, and will have an allowlist of this one host" />
      )}
    </Ask>
  );
}

function Policy({ sandbox: { id, network_mode, allowlist } }: { sandbox: Sandbox }): VNode {
  const save = (filled: Filled) => {
    const mode = filled.exact("mode");
    const body = {
      network_mode: mode,
      allowlist: mode === "allowlist" ? filled.list("allowlist") : undefined,
    };
    return api.PUT("/v1/sandboxes/{id}/network", { ...byId(id), body });
  };
  return (
    <Ask label="Change" title="What it may reach" submit="Save" onSubmit={save}>
      <Field label="Network" name="mode" options={NETWORK_MODES} initial={network_mode} />
      <Field
        label="Allowlist"
        name="allowlist"
        type="lines"
        initial={allowlist.join("\n")}
        hint="Names, *.names, addresses or ranges, each with an optional :port. Only the mode that names it uses it."
      />
    </Ask>
  );
}
