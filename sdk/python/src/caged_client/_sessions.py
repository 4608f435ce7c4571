"""The record: sessions, their events, and the receipts that vouch for them."""

from collections.abc import Sequence
from typing import Any, Unpack

from ._plans import Call, Events, Feed, Request, route
from ._resource import D, Resource, call, stream
from ._settings import check_names
from .types import Conversation, CreateSandbox, Event, ReplayPage, Sandbox, Session, SessionPage, Snapshot


class Sessions(Resource[D]):
    """`session` is its id, or a sandbox, which means that one's newest session."""

    @call
    def get(self, session: str) -> Call[Session]:
        """Describes one, with its cost and trust score."""
        return Call("GET", route("sessions", session))

    @call
    def list(self, *, page: int | None = None, per_page: int | None = None) -> Call[SessionPage]:
        """Lists them, newest first."""
        return Call("GET", route("sessions"), query={"page": page, "per_page": per_page})

    @stream
    def events(self, session: str, *, after_seq: int = 0) -> Feed[Event]:
        """Yields what has happened, and then what happens, until the session ends."""
        return Feed(Request("GET", route("sessions", session, "events"), query={"after_seq": after_seq}), Events())

    @call
    def replay(
        self, session: str, *, after_seq: int = 0, limit: int | None = None, type: str | None = None
    ) -> Call[ReplayPage]:
        """Returns one page of events, without waiting for more."""
        query = {"after_seq": after_seq, "limit": limit, "type": type}
        return Call("GET", route("sessions", session, "replay"), query=query)

    @call
    def blob(self, session: str, hash: str) -> Call[bytes]:
        """Reads content that an event names by its hash."""
        return Call("GET", route("sessions", session, "blobs", hash), read=lambda it: it.content)

    @call
    def conversation(self, session: str, sequence: int) -> Call[Conversation]:
        """Reads the prompt and the reply of the model's call at that event."""
        return Call("GET", route("sessions", session, "calls", sequence))

    @call
    def receipt(self, session: str) -> Call[dict[str, Any]]:
        """Returns the signed receipt, to keep elsewhere."""
        return Call("GET", route("sessions", session, "receipt"))

    @call
    def verify(self, session: str, receipt: dict[str, Any] | None = None) -> Call[dict[str, Any]]:
        """Has the server check the record, and that a receipt which you kept matches it."""
        return Call("POST", route("sessions", session, "verify"), {"receipt": receipt})

    @call
    def checkpoints(self, session: str) -> Call[Sequence[Snapshot]]:
        """Lists the checkpoints that were taken before its calls to models."""
        return Call("GET", route("sessions", session, "checkpoints"))

    @call
    def fork(self, session: str, sequence: int, **settings: Unpack[CreateSandbox]) -> Call[Sandbox]:
        """Makes a sandbox from the checkpoint or the snapshot at or before an event."""
        check_names(settings, CreateSandbox)
        return Call("POST", route("sessions", session, "fork"), {**settings, "sequence": sequence})
