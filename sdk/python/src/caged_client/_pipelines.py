"""Pipelines and their runs."""

from collections.abc import Sequence
from typing import Unpack

from ._plans import Call, Chunks, Feed, Request, route
from ._resource import D, Resource, call, stream
from .types import Artifact, AttemptOutput, Pipeline, PipelineDefinition, Run, RunInput, RunStatus, StateEntry


def _below(pipeline: str, run: str, *segments: str) -> str:
    return route("pipelines", pipeline, "runs", run, *segments)


class Pipelines(Resource[D]):
    """`pipeline` is an id or a name. Write a time as text, as in "90s"."""

    @call
    def create(self, definition: PipelineDefinition) -> Call[Pipeline]:
        """Checks and saves one."""
        return Call("POST", route("pipelines"), definition)

    @call
    def update(self, pipeline: str, definition: PipelineDefinition) -> Call[Pipeline]:
        """Saves its next version. Runs keep the one that they started with."""
        return Call("PUT", route("pipelines", pipeline), definition)

    @call
    def get(self, pipeline: str) -> Call[Pipeline]:
        """Describes one."""
        return Call("GET", route("pipelines", pipeline))

    @call
    def list(self) -> Call[Sequence[Pipeline]]:
        """Lists them, by name."""
        return Call("GET", route("pipelines"))

    @call
    def delete(self, pipeline: str) -> Call[None]:
        """Archives it. Its runs go on."""
        return Call("DELETE", route("pipelines", pipeline))


class Runs(Resource[D]):
    """`run` is an id, or `last`."""

    @call
    def start(self, pipeline: str, **settings: Unpack[RunInput]) -> Call[Run]:
        """Starts a run, and returns at once."""
        return Call("POST", route("pipelines", pipeline, "runs"), settings)

    @call
    def get(self, pipeline: str, run: str) -> Call[Run]:
        """Describes it, with each attempt."""
        return Call("GET", _below(pipeline, run))

    @call
    def wait(self, pipeline: str, run: str, *, timeout: float | None = None) -> Call[Run]:
        """Returns when it has ended, or is `paused` for a person."""
        going_on = ("pending", "running")
        return Call("GET", _below(pipeline, run), until=lambda it: it["status"] not in going_on, timeout=timeout)

    @call
    def list(
        self, pipeline: str | None = None, *, status: RunStatus | None = None, offset: int = 0
    ) -> Call[Sequence[Run]]:
        """Lists up to 100 of one pipeline's, or of all, newest first."""
        path = route("runs") if pipeline is None else route("pipelines", pipeline, "runs")
        return Call("GET", path, query={"status": status, "offset": offset})

    @call
    def cancel(self, pipeline: str, run: str) -> Call[Run]:
        """Ends it, and destroys its sandboxes."""
        return Call("POST", _below(pipeline, run, "cancel"))

    @call
    def approve(self, pipeline: str, run: str, stage: str, reason: str | None = None) -> Call[Run]:
        """Lets a waiting stage succeed."""
        return Call("POST", _below(pipeline, run, "stages", stage, "approve"), {"reason": reason})

    @call
    def reject(self, pipeline: str, run: str, stage: str, reason: str | None = None) -> Call[Run]:
        """Fails a waiting stage."""
        return Call("POST", _below(pipeline, run, "stages", stage, "reject"), {"reason": reason})

    @call
    def output(self, pipeline: str, run: str, stage: str) -> Call[Sequence[AttemptOutput]]:
        """Returns the last 64 KiB that each of a stage's attempts wrote."""
        return Call("GET", _below(pipeline, run, "stages", stage, "output"))

    @call
    def state(self, pipeline: str, run: str) -> Call[Sequence[StateEntry]]:
        """Lists the values that its stages share."""
        return Call("GET", _below(pipeline, run, "state"))

    @call
    def set_state(self, pipeline: str, run: str, key: str, value: object) -> Call[StateEntry]:
        """Stores any JSON under a key."""
        return Call("PUT", _below(pipeline, run, "state", key), {"value": value})

    @call
    def artifacts(self, pipeline: str, run: str) -> Call[Sequence[Artifact]]:
        """Lists what its stages have packed."""
        return Call("GET", _below(pipeline, run, "artifacts"))

    @stream
    def download(self, pipeline: str, run: str, artifact: str) -> Feed[bytes]:
        """Yields the pieces of a tar archive. A guest wrote it, so unpack it with care."""
        return Feed(Request("GET", _below(pipeline, run, "artifacts", artifact)), Chunks())
