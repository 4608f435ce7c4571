/** One sandbox, live. */

import type { VNode } from "preact";

import type { Sandbox } from "../../schema";
import { answer, api, byId } from "../api/client";
import { useQuery } from "../api/query";
import { SessionTable } from "../sessions/list";
import { Action, Ask } from "../ui/actions";
import { printable, sentence } from "../ui/format";
import { Card, Page, Tabs } from "../ui/layout";
import { go, link } from "../ui/location";
import { Empty, Loaded, Notice } from "../ui/states";
import { Files } from "./files";
import { Network } from "./network";
import { Previews } from "./previews";
import { Snapshots } from "./snapshots";
import { Standing } from "./standing";
import { SandboxStatus } from "./status";
import { LiveTerminal } from "./terminal";

const PARENT: [string, string] = ["Sandboxes", "#/sandboxes"];
const TABS = ["Terminal", "Files", "Network", "Previews", "Snapshots", "Sessions"] as const;
/** Those that outlast it. */
const LASTING = ["Sessions", "Network", "Snapshots"] as const;

export function SandboxPage({ id, tab }: { id: string; tab: string }): VNode {
  const query = useQuery(id, () => answer(api.GET("/v1/sandboxes/{id}", byId(id))), 1000);
  const sandbox = query.data;
  if (!sandbox) {
    return (
      <Page title={id} parent={PARENT}>
        <Loaded query={query}>{() => null}</Loaded>
      </Page>
    );
  }
  const { template, isolation, cpus, memory_mb, status, status_reason, notices } = sandbox;
  const tabs = status === "destroyed" ? LASTING : TABS;
  const current = [...tabs].find((it) => it.toLowerCase() === tab) ?? tabs[0];
  return (
    <Page
      fills={current === "Terminal" || current === "Files"}
      title={sandbox.name ?? sandbox.id}
      parent={PARENT}
      badges={<SandboxStatus of={sandbox} />}
      lead={printable(
        `${sandbox.id} · ${template} · ${isolation} · ${cpus} CPU · ${memory_mb} MiB`,
      )}
      actions={<Actions sandbox={sandbox} />}
    >
      {status_reason && <Notice tone={status === "error" ? "bad" : "plain"} text={status_reason} />}
      {status !== "destroyed" && notices.length > 0 && (
        <Notice text={notices.map(sentence).join("\n")} />
      )}
      <Standing sandbox={sandbox} />
      <Tabs
        current={current}
        of={tabs.map((it) => [it, link`/sandboxes/${id}/${it.toLowerCase()}`])}
      />
      {status !== "destroyed" && (
        // It stays, so that a look at the files does not end its connection.
        <div class="rest" hidden={current !== "Terminal"}>
          <LiveTerminal sandbox={sandbox} />
        </div>
      )}
      {current === "Files" && (status === "running" ? <Files sandbox={sandbox} /> : <NotRunning />)}
      {current === "Previews" &&
        (status === "running" ? <Previews id={sandbox.id} /> : <NotRunning />)}
      {current === "Network" && <Network sandbox={sandbox} />}
      {current === "Snapshots" && <Snapshots sandbox={sandbox} />}
      {current === "Sessions" && <Sessions id={sandbox.id} />}
    </Page>
  );
}

function NotRunning(): VNode {
  return (
    <Card>
      <Empty title="It is not running">Wake it to see this.</Empty>
    </Card>
  );
}

function sessionsOf(id: string) {
  const sessions = answer(api.GET("/v1/sandboxes/{id}/sessions", byId(id)));
  return sessions.then((all) =>
    all.toSorted((a, b) => Date.parse(b.started_at) - Date.parse(a.started_at)),
  );
}

function Sessions({ id }: { id: string }): VNode {
  const query = useQuery(id, () => sessionsOf(id));
  return (
    <Card flush>
      <Loaded query={query}>{(sessions) => <SessionTable sessions={sessions} />}</Loaded>
    </Card>
  );
}

function Actions({ sandbox: { id, name, status } }: { sandbox: Sandbox }): VNode {
  const replay = async () => {
    const [latest] = await sessionsOf(id);
    if (!latest) throw new Error("it has no session to replay");
    go(link`/sessions/${latest.id}`);
  };
  const fork = async () => {
    const [copy] = await answer(api.POST("/v1/sandboxes/{id}/fork", { ...byId(id), body: {} }));
    if (copy) go(link`/sandboxes/${copy.id}?shell=1`);
  };
  return (
    <>
      <Action run={replay}>Replay</Action>
      {status === "running" && (
        <>
          <Action run={fork}>Fork</Action>
          <Action run={() => api.POST("/v1/sandboxes/{id}/pause", byId(id))}>Pause</Action>
          <Ask
            label="Stop"
            title={`Stop ${name ?? id}?`}
            onSubmit={() => api.POST("/v1/sandboxes/{id}/stop", byId(id))}
          >
            <p>Its processes end. Its files stay.</p>
          </Ask>
        </>
      )}
      {["paused", "stopped"].includes(status) && (
        <Action look="primary" run={() => api.POST("/v1/sandboxes/{id}/resume", byId(id))}>
          Wake
        </Action>
      )}
      {status !== "destroyed" && (
        <Ask
          label="Destroy"
          title={`Destroy ${name ?? id}?`}
          look="danger"
          onSubmit={() => api.DELETE("/v1/sandboxes/{id}", byId(id))}
        >
          <p>Its processes and its files go. Its record, snapshots and checkpoints stay.</p>
        </Ask>
      )}
    </>
  );
}
