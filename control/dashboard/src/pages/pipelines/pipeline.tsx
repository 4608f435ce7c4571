import type { VNode } from "preact";

import { answer, api, byId } from "../../api/client";
import { useQuery } from "../../api/query";
import { printable } from "../../ui/format";
import { Card, Page } from "../../ui/layout";
import { Badge, Status } from "../../ui/marks";
import { useParam } from "../parts/filters";
import { Unloaded } from "../parts/unloaded";
import { given, Values } from "../parts/values";
import { Graph } from "./graph";
import { Runs, StartRun } from "./runs";

const PARENT: [string, string] = ["Pipelines", "#/pipelines"];

export function PipelinePage({ id }: { id: string }): VNode {
  const query = useQuery(id, () => answer(api.GET("/v1/pipelines/{id}", byId(id))));
  const asked = useParam("stage");
  const pipeline = query.data;
  if (!pipeline) return <Unloaded title="Pipeline" parent={PARENT} error={query.error} />;

  const stages = pipeline.stages.map(
    ({ name = "", type = "command", depends_on = [], ...rest }) => {
      return { name, type, depends_on, settings: given(rest) };
    },
  );
  const chosen = stages.find((stage) => stage.name === asked) ?? stages[0];
  const [defaults, isActive] = [given(pipeline.defaults), pipeline.status === "active"];
  return (
    <Page
      title={pipeline.name}
      parent={PARENT}
      lead={printable(pipeline.description ?? "")}
      badges={
        isActive ? <Badge>version {pipeline.version}</Badge> : <Status of={pipeline.status} />
      }
      actions={isActive && <StartRun pipeline={pipeline} look="primary" />}
    >
      <div class="columns">
        <Card title="Stages">
          <Graph stages={stages} chosen={chosen?.name} />
        </Card>
        <div class="stack">
          {chosen && (
            <Card title={`Stage ${printable(chosen.name)}`}>
              <Values of={{ type: chosen.type, ...chosen.settings }} />
            </Card>
          )}
          {Object.keys(defaults).length > 0 && (
            <Card title="Defaults">
              <Values of={defaults} />
            </Card>
          )}
        </div>
      </div>
      <Runs pipeline={pipeline.id} />
    </Page>
  );
}
