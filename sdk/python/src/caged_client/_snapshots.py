"""Saved sandboxes."""

from collections.abc import AsyncIterable, Iterable, Sequence
from typing import Unpack

from ._plans import Call, Chunks, Feed, Request, route
from ._resource import D, Resource, call, stream
from ._settings import check_names
from .types import CreateSnapshot, Restored, Snapshot


class Snapshots(Resource[D]):
    """`snapshot` is an id, a name, or `last`. To start from one, create a sandbox with `from_snapshot`."""

    @call
    def create(self, sandbox: str, **settings: Unpack[CreateSnapshot]) -> Call[Snapshot]:
        """Saves its files, and with `memory` a microVM's processes."""
        check_names(settings, CreateSnapshot)
        return Call("POST", route("sandboxes", sandbox, "snapshots"), settings)

    @call
    def get(self, snapshot: str) -> Call[Snapshot]:
        """Describes one."""
        return Call("GET", route("snapshots", snapshot))

    @call
    def list(self, sandbox: str | None = None) -> Call[Sequence[Snapshot]]:
        """Lists one sandbox's, or all."""
        return Call("GET", route("snapshots") if sandbox is None else route("sandboxes", sandbox, "snapshots"))

    @call
    def restore(self, snapshot: str, sandbox: str) -> Call[Restored]:
        """Replaces a sandbox's files with the snapshot's."""
        return Call("POST", route("snapshots", snapshot, "restore"), {"target_sandbox_id": sandbox})

    @call
    def delete(self, snapshot: str) -> Call[None]:
        """Deletes it. What was made from it stays whole."""
        return Call("DELETE", route("snapshots", snapshot))

    @stream
    def download(self, snapshot: str) -> Feed[bytes]:
        """Yields the pieces of a `.tar.gz`."""
        return Feed(Request("GET", route("snapshots", snapshot, "download", "content")), Chunks())

    @call
    def upload(
        self, archive: bytes | Iterable[bytes] | AsyncIterable[bytes], name: str | None = None
    ) -> Call[Snapshot]:
        """Imports what `download` gave."""
        return Call("POST", route("snapshots"), query={"name": name}, content=archive)
