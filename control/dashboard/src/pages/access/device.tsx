import type { VNode } from "preact";
import { useState } from "preact/hooks";

import { api } from "../../api/client";
import { Field, type Filled, Form } from "../../ui/form";
import { Card, Page } from "../../ui/layout";
import { Empty, Notice } from "../../ui/states";
import { useParam } from "../parts/filters";
import { ScopeField } from "./keys";

export function Device(): VNode {
  const code = useParam("code");
  return (
    <Page title="Approve a device" parent={["Keys and logins", "#/keys"]}>
      <div class="narrow">
        <Card>
          <Confirmation key={code} code={code} />
        </Card>
      </div>
    </Page>
  );
}

/** A link only fills the code in, since a stranger may have sent it. */
function Confirmation({ code }: { code?: string }): VNode {
  const [isApproved, setApproved] = useState(false);
  const approve = async (filled: Filled) => {
    const body = { user_code: filled.text("code") ?? "", scope: filled.text("scope") };
    await api.POST("/v1/auth/device/approve", { body });
    setApproved(true);
  };
  if (isApproved) {
    return (
      <div role="status">
        <Empty title="The device is approved">
          It gets a key named <code>login</code>, which you can <a href="#/keys">revoke</a>.
        </Empty>
      </div>
    );
  }
  return (
    <Form submit="Approve" onSubmit={approve}>
      <Notice text="the device will act as you. Approve only a code that your own `caged login` shows, and never one that somebody sent you." />
      <Field label="Code" name="code" required initial={code} placeholder="XXXX-XXXX" />
      <ScopeField initial="full" />
    </Form>
  );
}
