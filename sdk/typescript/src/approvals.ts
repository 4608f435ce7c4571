/** Agents' calls that wait for a person. */

import { answer, at, Resource } from "./connection.js";
import type { Approval } from "./schema.js";

/** A pipeline's stage is answered through `runs` instead. */
export class Approvals extends Resource {
  /** Lists those that wait. */
  list(): Promise<Approval[]> {
    return answer(this.api.GET("/v1/approvals"));
  }

  /** Lets the call run. */
  approve(approval: string, reason?: string): Promise<Approval> {
    return answer(this.api.POST("/v1/approvals/{id}/approve", { ...at(approval), body: { reason } }));
  }

  /** Refuses it. */
  deny(approval: string, reason?: string): Promise<Approval> {
    return answer(this.api.POST("/v1/approvals/{id}/deny", { ...at(approval), body: { reason } }));
  }
}
