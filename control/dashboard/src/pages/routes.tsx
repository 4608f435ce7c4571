import type { Routes } from "../shell/routes";
import { Device } from "./access/device";
import { Keys } from "./access/keys";
import { PolicyPage } from "./access/policy";
import { Secrets } from "./access/secrets";
import { AlertChannels } from "./alerts/channels";
import { RaisedAlerts } from "./alerts/raised";
import { AlertRules } from "./alerts/rules";
import { Approvals } from "./approvals";
import { Estimator } from "./estimator";
import { Personas } from "./personas/list";
import { PersonaPage } from "./personas/persona";
import { Pipelines } from "./pipelines/list";
import { PipelinePage } from "./pipelines/pipeline";
import { RunPage } from "./pipelines/run";
import { Plan } from "./plan";
import { Roles } from "./roles/list";
import { RolePage } from "./roles/role";
import { SpendingPage } from "./spending/page";

export const FLEET: Routes = {
  "/approvals": () => <Approvals />,
  "/alerts": () => <RaisedAlerts />,
  "/alerts/rules": () => <AlertRules />,
  "/alerts/channels": () => <AlertChannels />,
  "/pipelines": () => <Pipelines />,
  "/pipelines/*": (id) => <PipelinePage id={id} />,
  "/pipelines/*/runs/*": (pipeline, id) => <RunPage pipeline={pipeline} id={id} />,
  "/personas": () => <Personas />,
  "/personas/*": (id) => <PersonaPage id={id} />,
  "/roles": () => <Roles />,
  "/roles/*": (id) => <RolePage id={id} />,
  "/spending": () => <SpendingPage />,
  "/estimator": () => <Estimator />,
  "/plan": () => <Plan />,
  "/policy": () => <PolicyPage />,
  "/secrets": () => <Secrets />,
  "/keys": () => <Keys />,
  "/device": () => <Device />,
};
