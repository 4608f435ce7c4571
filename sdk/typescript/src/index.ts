/** The client of a self-hosted Caged server. */

import { Approvals } from "./approvals.js";
import { Connection } from "./connection.js";
import { Files } from "./files.js";
import { Personas, Shifts } from "./personas.js";
import { Pipelines, Runs } from "./pipelines.js";
import { Sandboxes } from "./sandboxes.js";
import { findServer, type ServerOptions } from "./server.js";
import { Sessions } from "./sessions.js";
import { Snapshots } from "./snapshots.js";

export { CagedError, Disconnected, Refused } from "./errors.js";
export type { Completed, Exit, GatherOptions, Output, OverBudget, ProcessOptions, Report } from "./process.js";
export type { ServerOptions };
/** The shape of each message, as in `types.Sandbox`. */
export type * as types from "./schema.js";

/** By default it calls the server of `CAGED_API_URL`, or else the local one. */
export class Caged {
  readonly sandboxes: Sandboxes;
  readonly files: Files;
  readonly snapshots: Snapshots;
  readonly sessions: Sessions;
  readonly approvals: Approvals;
  readonly pipelines: Pipelines;
  readonly runs: Runs;
  readonly personas: Personas;
  readonly shifts: Shifts;

  constructor(options: ServerOptions = {}) {
    const connection = new Connection(findServer(options));
    this.sandboxes = new Sandboxes(connection);
    this.files = new Files(connection);
    this.snapshots = new Snapshots(connection);
    this.sessions = new Sessions(connection);
    this.approvals = new Approvals(connection);
    this.pipelines = new Pipelines(connection);
    this.runs = new Runs(connection);
    this.personas = new Personas(connection);
    this.shifts = new Shifts(connection);
  }
}
