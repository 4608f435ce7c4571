/** Personas and their shifts. */

import { type Abortable, answer, at, poll, Resource } from "./connection.js";
import type { Category, Persona, PersonaSettings, Role, Shift, StartedShift, StartShift } from "./schema.js";

/** `persona` is an id or a name. */
export class Personas extends Resource {
  /** Searches the role templates. */
  roles(words?: string, { category }: { category?: Category } = {}): Promise<Role[]> {
    return answer(this.api.GET("/v1/roles", { params: { query: { q: words, category } } }));
  }

  /** Hires one, from a role template if one is named: from its `version`, or else its latest. */
  hire(body: PersonaSettings, from?: { role: string; version?: number }): Promise<Persona> {
    if (!from) return answer(this.api.POST("/v1/personas", { body }));
    const params = { path: { id: from.role }, query: { version: from.version } };
    return answer(this.api.POST("/v1/roles/{id}/install", { params, body }));
  }

  /** Describes one, with its cost, trust and KPIs. */
  get(persona: string): Promise<Persona> {
    return answer(this.api.GET("/v1/personas/{id}", at(persona)));
  }

  /** With `all`, the offboarded too. */
  list(query: { all?: boolean } = {}): Promise<Persona[]> {
    return answer(this.api.GET("/v1/personas", { params: { query } }));
  }

  /** Changes what is given. */
  update(persona: string, body: PersonaSettings): Promise<Persona> {
    return answer(this.api.PUT("/v1/personas/{id}", { ...at(persona), body }));
  }

  /** Ends its shifts, and lets it start none. */
  pause(persona: string): Promise<Persona> {
    return answer(this.api.POST("/v1/personas/{id}/pause", at(persona)));
  }

  /** Undoes a pause. */
  resume(persona: string): Promise<Persona> {
    return answer(this.api.POST("/v1/personas/{id}/resume", at(persona)));
  }

  /** As a pause, but for good. */
  offboard(persona: string): Promise<Persona> {
    return answer(this.api.POST("/v1/personas/{id}/offboard", at(persona)));
  }

  /** Lists those that it manages; with `all`, theirs too. */
  reports(persona: string, query: { all?: boolean } = {}): Promise<Persona[]> {
    return answer(this.api.GET("/v1/personas/{id}/reports", { params: { path: { id: persona }, query } }));
  }

  /** Lists its manager, and that one's, to the top. */
  chain(persona: string): Promise<Persona[]> {
    return answer(this.api.GET("/v1/personas/{id}/chain", at(persona)));
  }
}

/** `shift` is its id, its sandbox's, or `last`. */
export class Shifts extends Resource {
  /** Makes its sandbox, and with a `task` launches the persona's harness. */
  start(persona: string, body: StartShift = {}): Promise<StartedShift> {
    return answer(this.api.POST("/v1/personas/{id}/shifts", { ...at(persona), body }));
  }

  /** Describes one. */
  get(shift: string): Promise<Shift> {
    return answer(this.api.GET("/v1/shifts/{id}", at(shift)));
  }

  /** Returns when it has ended. */
  wait(shift: string, { signal }: Abortable = {}): Promise<Shift> {
    return poll(shift, (id) => this.get(id), ({ status }) => status !== "active", signal);
  }

  /** Lists one persona's, or all, newest first. */
  list(persona?: string, { offset }: { offset?: number } = {}): Promise<Shift[]> {
    return answer(this.api.GET("/v1/shifts", { params: { query: { persona, offset } } }));
  }

  /** Revokes its credential, and stops its sandbox. */
  end(shift: string): Promise<Shift> {
    return answer(this.api.POST("/v1/shifts/{id}/end", at(shift)));
  }
}
