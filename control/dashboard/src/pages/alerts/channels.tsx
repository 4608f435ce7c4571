/** Where notifications go, and how the last ones fared. */

import type { VNode } from "preact";

import type { ChangeNotificationConfig, Delivery, NotificationConfig } from "../../../schema";
import { answer, api } from "../../api/client";
import { useQuery } from "../../api/query";
import { Action, Ask } from "../../ui/actions";
import { Field, type Filled } from "../../ui/form";
import { counted } from "../../ui/format";
import { Card } from "../../ui/layout";
import { Badge, Status, When } from "../../ui/marks";
import { Empty, Loaded } from "../../ui/states";
import { type Column, Table } from "../../ui/table";
import { toast } from "../../ui/toasts";
import { AlertsFrame } from "./frame";

export const CHANNELS: Record<string, string> = {
  in_app: "Inbox",
  webhook: "Webhook",
  slack: "Slack",
  discord: "Discord",
  email: "Email",
};

export function channelName(id: string): string {
  return CHANNELS[id] ?? id;
}

export function OnOff({ isOn }: { isOn: boolean }): VNode {
  return <Badge tone={isOn ? "good" : "plain"}>{isOn ? "on" : "off"}</Badge>;
}

interface Channel {
  id: string;
  /** The setting that holds its address. The inbox needs none. */
  setting?: keyof ChangeNotificationConfig;
  /** Empty if it has no address yet. */
  hint: string;
  isOn: boolean;
}

function channelsOf(config: NotificationConfig): Channel[] {
  const signed = config.webhook_configured && config.webhook_secret_configured ? ", signed" : "";
  const channels = [
    { id: "in_app", hint: "The API's list of notifications" },
    { id: "webhook", setting: "webhook_url", hint: config.webhook_hint + signed },
    { id: "slack", setting: "slack_webhook_url", hint: config.slack_webhook_hint },
    { id: "discord", setting: "discord_webhook_url", hint: config.discord_webhook_hint },
    { id: "email", setting: "email_address", hint: config.email_address },
  ] as const;
  return channels.map((it) => ({ ...it, isOn: config.enabled_channels.includes(it.id) }));
}

function change(body: ChangeNotificationConfig) {
  return api.PUT("/v1/notifications/config", { body });
}

async function sendTest() {
  const sent = await answer(api.POST("/v1/notifications/test"));
  const failures = sent.flatMap((it) =>
    it.error ? `${channelName(it.channel)}: ${it.error}` : [],
  );
  if (failures.length) throw new Error(failures.join("\n"));
  toast(`The test reached ${counted(sent.length, "channel")}`);
}

const COLUMNS: Column<Channel>[] = [
  { title: "Channel", cell: (it) => <strong>{channelName(it.id)}</strong> },
  { title: "Address", cell: (it) => it.hint || <span class="muted">None</span> },
  { title: "State", cell: (it) => <OnOff isOn={it.isOn} /> },
  { title: "", cell: (it) => <ChannelActions {...it} /> },
];

const DELIVERIES: Column<Delivery>[] = [
  { title: "Notification", cell: (it) => it.title },
  { title: "Channel", cell: (it) => channelName(it.channel) },
  { title: "State", cell: (it) => <Status of={it.state} /> },
  { title: "Queued", cell: (it) => <When at={it.created_at} /> },
  { title: "Attempts", cell: (it) => it.attempts, numeric: true },
  { title: "Last error", cell: (it) => it.error },
];

export function AlertChannels(): VNode {
  const config = useQuery("config", () => answer(api.GET("/v1/notifications/config")));
  const deliveries = useQuery("deliveries", () =>
    answer(api.GET("/v1/notifications/deliveries", { params: { query: { limit: 20 } } })),
  );
  const empty = <Empty title="Nothing has been sent">Set a channel up, and send a test.</Empty>;
  return (
    <AlertsFrame tab="Channels">
      <Card title="Where they go" flush actions={<Action run={sendTest}>Send a test</Action>}>
        <Loaded query={config}>
          {(it) => <Table rows={channelsOf(it)} keyOf={(it) => it.id} columns={COLUMNS} empty />}
        </Loaded>
      </Card>
      <Card title="Last deliveries" flush>
        <Loaded query={deliveries}>
          {(rows) => <Table rows={rows} keyOf={(it) => it.id} columns={DELIVERIES} empty={empty} />}
        </Loaded>
      </Card>
    </AlertsFrame>
  );
}

function ChannelActions({ id, setting, hint, isOn }: Channel): VNode {
  const name = channelName(id);
  const save = (key: string, filled: Filled) =>
    change({ [key]: filled.text("address"), webhook_secret: filled.text("secret") });
  const remove = (key: string) =>
    change({ [key]: "__clear__", webhook_secret: id === "webhook" ? "__clear__" : undefined });
  return (
    <>
      {hint && (
        <Action run={() => change({ channels: { [id]: !isOn } })}>
          {isOn ? "Switch off" : "Switch on"}
        </Action>
      )}
      {setting && (
        <Ask
          label={hint ? "Change" : "Set up"}
          title={name}
          submit="Save"
          onSubmit={(filled) => save(setting, filled)}
        >
          <Field
            label={id === "email" ? "Address" : "URL"}
            name="address"
            required={!hint}
            placeholder={hint && "As it is"}
            hint={id !== "email" && "It is stored encrypted, and never shown again."}
          />
          {id === "webhook" && (
            <Field
              label="Signing secret"
              name="secret"
              type="password"
              hint="Optional: 16 bytes or more. Left empty, it stays as it is."
            />
          )}
        </Ask>
      )}
      {setting && hint && (
        <Ask
          label="Remove"
          look="danger"
          title={`Remove ${name}?`}
          onSubmit={() => remove(setting)}
        >
          <p>Its address is erased, and nothing more is sent there.</p>
        </Ask>
      )}
    </>
  );
}
