/** Pipelines and their runs. */

import { type Abortable, answer, at, chunks, poll, Resource } from "./connection.js";
import type {
  Artifact,
  AttemptOutput,
  Pipeline,
  PipelineDefinition,
  Run,
  RunInput,
  RunStatus,
  StateEntry,
} from "./schema.js";

/** `pipeline` is an id or a name. Write a time as text, as in "90s". */
export class Pipelines extends Resource {
  /** Checks and saves one. */
  create(body: PipelineDefinition): Promise<Pipeline> {
    return answer(this.api.POST("/v1/pipelines", { body }));
  }

  /** Saves its next version. Runs keep the one that they started with. */
  update(pipeline: string, body: PipelineDefinition): Promise<Pipeline> {
    return answer(this.api.PUT("/v1/pipelines/{id}", { ...at(pipeline), body }));
  }

  /** Describes one. */
  get(pipeline: string): Promise<Pipeline> {
    return answer(this.api.GET("/v1/pipelines/{id}", at(pipeline)));
  }

  /** Lists them, by name. */
  list(): Promise<Pipeline[]> {
    return answer(this.api.GET("/v1/pipelines"));
  }

  /** Archives it. Its runs go on. */
  async delete(pipeline: string): Promise<void> {
    await answer(this.api.DELETE("/v1/pipelines/{id}", at(pipeline)));
  }
}

/** `run` is an id, or `last`. */
export class Runs extends Resource {
  /** Starts a run, and returns at once. */
  start(pipeline: string, body: RunInput = {}): Promise<Run> {
    return answer(this.api.POST("/v1/pipelines/{id}/runs", { ...at(pipeline), body }));
  }

  /** Describes it, with each attempt. */
  get(pipeline: string, run: string): Promise<Run> {
    return answer(this.api.GET("/v1/pipelines/{id}/runs/{run}", { params: { path: { id: pipeline, run } } }));
  }

  /** Returns when it has ended, or is `paused` for a person. */
  wait(pipeline: string, run: string, { signal }: Abortable = {}): Promise<Run> {
    const isDone = ({ status }: Run): boolean => status !== "pending" && status !== "running";
    return poll(run, (id) => this.get(pipeline, id), isDone, signal);
  }

  /** Lists up to 100 of one pipeline's, or of all, newest first. */
  list(pipeline?: string, query: { status?: RunStatus; offset?: number } = {}): Promise<Run[]> {
    if (pipeline === undefined) return answer(this.api.GET("/v1/runs", { params: { query } }));
    return answer(this.api.GET("/v1/pipelines/{id}/runs", { params: { path: { id: pipeline }, query } }));
  }

  /** Ends it, and destroys its sandboxes. */
  cancel(pipeline: string, run: string): Promise<Run> {
    return answer(this.api.POST("/v1/pipelines/{id}/runs/{run}/cancel", { params: { path: { id: pipeline, run } } }));
  }

  /** Lets a waiting stage succeed. */
  approve(pipeline: string, run: string, stage: string, reason?: string): Promise<Run> {
    const request = { params: { path: { id: pipeline, run, name: stage } }, body: { reason } };
    return answer(this.api.POST("/v1/pipelines/{id}/runs/{run}/stages/{name}/approve", request));
  }

  /** Fails a waiting stage. */
  reject(pipeline: string, run: string, stage: string, reason?: string): Promise<Run> {
    const request = { params: { path: { id: pipeline, run, name: stage } }, body: { reason } };
    return answer(this.api.POST("/v1/pipelines/{id}/runs/{run}/stages/{name}/reject", request));
  }

  /** Returns the last 64 KiB that each of a stage's attempts wrote. */
  output(pipeline: string, run: string, stage: string): Promise<AttemptOutput[]> {
    const params = { path: { id: pipeline, run, name: stage } };
    return answer(this.api.GET("/v1/pipelines/{id}/runs/{run}/stages/{name}/output", { params }));
  }

  /** Lists the values that its stages share. */
  state(pipeline: string, run: string): Promise<StateEntry[]> {
    return answer(this.api.GET("/v1/pipelines/{id}/runs/{run}/state", { params: { path: { id: pipeline, run } } }));
  }

  /** Stores any JSON under a key. */
  setState(pipeline: string, run: string, key: string, value: unknown): Promise<StateEntry> {
    const request = { params: { path: { id: pipeline, run, key } }, body: { value } };
    return answer(this.api.PUT("/v1/pipelines/{id}/runs/{run}/state/{key}", request));
  }

  /** Lists what its stages have packed. */
  artifacts(pipeline: string, run: string): Promise<Artifact[]> {
    return answer(this.api.GET("/v1/pipelines/{id}/runs/{run}/artifacts", { params: { path: { id: pipeline, run } } }));
  }

  /** Yields the pieces of a tar archive. A guest wrote it, so unpack it with care. */
  async *download(pipeline: string, run: string, artifact: string): AsyncGenerator<Uint8Array> {
    const params = { path: { id: pipeline, run, name: artifact } };
    yield* chunks(this.api.GET("/v1/pipelines/{id}/runs/{run}/artifacts/{name}", { params, parseAs: "stream" }));
  }
}
