"""Agents' calls that wait for a person."""

from collections.abc import Sequence

from ._plans import Call, route
from ._resource import D, Resource, call
from .types import Approval


class Approvals(Resource[D]):
    """A pipeline's stage is answered through `runs` instead."""

    @call
    def list(self) -> Call[Sequence[Approval]]:
        """Lists those that wait."""
        return Call("GET", route("approvals"))

    @call
    def approve(self, approval: str, reason: str | None = None) -> Call[Approval]:
        """Lets the call run."""
        return Call("POST", route("approvals", approval, "approve"), {"reason": reason})

    @call
    def deny(self, approval: str, reason: str | None = None) -> Call[Approval]:
        """Refuses it."""
        return Call("POST", route("approvals", approval, "deny"), {"reason": reason})
