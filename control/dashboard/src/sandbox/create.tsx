import type { VNode } from "preact";

import { createSandbox } from "../api/progress";
import { Ask } from "../ui/actions";
import { Field, type Submit } from "../ui/form";
import { go, link } from "../ui/location";
import { IsolationField } from "./isolation";

export const NETWORK_MODES: [string, string][] = [
  ["full", "The internet"],
  ["allowlist", "Only the allowlist"],
  ["none", "None"],
];

const create: Submit = async (filled, { report, signal }) => {
  const settings = {
    name: filled.text("name"),
    template: filled.text("template"),
    isolation: filled.text("isolation"),
    budget: filled.number("budget"),
    network_mode: filled.text("network_mode"),
    allowlist: filled.list("allowlist"),
    secrets: filled.list("secrets"),
    agents: filled.list("agents"),
    repo: filled.text("repo"),
    autonomy: filled.text("autonomy"),
    cpus: filled.number("cpus"),
    memory_mb: filled.number("memory_mb"),
    disk_gb: filled.number("disk_gb"),
    init_script: filled.text("init_script"),
  };
  go(link`/sandboxes/${(await createSandbox(settings, report, signal)).id}?shell=1`);
};

export function Create(): VNode {
  return (
    <Ask label="New sandbox" title="New sandbox" submit="Create" look="primary" onSubmit={create}>
      <div class="fields">
        <Field label="Name" name="name" placeholder="Optional" />
        <Field
          label="Template"
          name="template"
          placeholder="minimal"
          suggestions={["minimal", "node", "python", "desktop"]}
        />
      </div>
      <div class="fields">
        <IsolationField />
        <Field label="Budget in dollars" name="budget" type="number" placeholder="No limit" />
      </div>
      <div class="fields">
        <Field
          label="Network"
          name="network_mode"
          options={[["", "The internet, or the allowlist"], ...NETWORK_MODES.slice(1)]}
        />
        <Field label="Allowlist" name="allowlist" placeholder="example.com, *.example.org" />
      </div>
      <Field
        label="Secrets"
        name="secrets"
        placeholder="ANTHROPIC_API_KEY"
        hint="Stored ones, by name. It gets only placeholders."
      />
      <details>
        <summary>More</summary>
        <div class="form">
          <Field
            label="Repository"
            name="repo"
            hint="An HTTP(S) address, to clone into /workspace."
          />
          <div class="fields">
            <Field label="Agents" name="agents" placeholder="claude-code, codex" />
            <Field
              label="Autonomy"
              name="autonomy"
              options={[["", "The default"], "probation", "supervised", "trusted", "autonomous"]}
            />
          </div>
          <div class="fields">
            <Field label="CPUs" name="cpus" type="number" placeholder="2" />
            <Field label="Memory in MiB" name="memory_mb" type="number" placeholder="512" />
            <Field label="Disk in GiB" name="disk_gb" type="number" placeholder="5" />
          </div>
          <Field label="Set-up script" name="init_script" type="lines" />
        </div>
      </details>
    </Ask>
  );
}
