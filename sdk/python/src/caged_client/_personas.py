"""Personas and their shifts."""

from collections.abc import Sequence
from typing import Unpack

from ._plans import Call, route
from ._resource import D, Resource, call
from ._settings import check_names
from .types import Category, CreateSandbox, Persona, PersonaSettings, Role, Shift, StartedShift, StartShift


class Personas(Resource[D]):
    """`persona` is an id or a name."""

    @call
    def roles(self, words: str | None = None, *, category: Category | None = None) -> Call[Sequence[Role]]:
        """Searches the role templates."""
        return Call("GET", route("roles"), query={"q": words, "category": category})

    @call
    def hire(
        self, *, role: str | None = None, version: int | None = None, **settings: Unpack[PersonaSettings]
    ) -> Call[Persona]:
        """Hires one, from a role template if one is named: from its `version`, or else its latest."""
        if role is None and version is not None:
            raise TypeError("a version is a role's; give the role too")
        path = route("personas") if role is None else route("roles", role, "install")
        return Call("POST", path, settings, {"version": version})

    @call
    def get(self, persona: str) -> Call[Persona]:
        """Describes one, with its cost, trust and KPIs."""
        return Call("GET", route("personas", persona))

    @call
    def list(self, *, all: bool = False) -> Call[Sequence[Persona]]:
        """With `all`, the offboarded too."""
        return Call("GET", route("personas"), query={"all": all})

    @call
    def update(self, persona: str, **settings: Unpack[PersonaSettings]) -> Call[Persona]:
        """Changes what is given."""
        return Call("PUT", route("personas", persona), settings)

    @call
    def pause(self, persona: str) -> Call[Persona]:
        """Ends its shifts, and lets it start none."""
        return Call("POST", route("personas", persona, "pause"))

    @call
    def resume(self, persona: str) -> Call[Persona]:
        """Undoes a pause."""
        return Call("POST", route("personas", persona, "resume"))

    @call
    def offboard(self, persona: str) -> Call[Persona]:
        """As a pause, but for good."""
        return Call("POST", route("personas", persona, "offboard"))

    @call
    def reports(self, persona: str, *, all: bool = False) -> Call[Sequence[Persona]]:
        """Lists those that it manages; with `all`, theirs too."""
        return Call("GET", route("personas", persona, "reports"), query={"all": all})

    @call
    def chain(self, persona: str) -> Call[Sequence[Persona]]:
        """Lists its manager, and that one's, to the top."""
        return Call("GET", route("personas", persona, "chain"))


class Shifts(Resource[D]):
    """`shift` is its id, its sandbox's, or `last`."""

    @call
    def start(self, persona: str, **settings: Unpack[StartShift]) -> Call[StartedShift]:
        """Makes its sandbox, and with a `task` launches the persona's harness."""
        check_names(settings.get("sandbox") or {}, CreateSandbox)
        return Call("POST", route("personas", persona, "shifts"), settings)

    @call
    def get(self, shift: str) -> Call[Shift]:
        """Describes one."""
        return Call("GET", route("shifts", shift))

    @call
    def wait(self, shift: str, *, timeout: float | None = None) -> Call[Shift]:
        """Returns when it has ended."""
        return Call("GET", route("shifts", shift), until=lambda it: it["status"] != "active", timeout=timeout)

    @call
    def list(self, persona: str | None = None, *, offset: int = 0) -> Call[Sequence[Shift]]:
        """Lists one persona's, or all, newest first."""
        return Call("GET", route("shifts"), query={"persona": persona, "offset": offset})

    @call
    def end(self, shift: str) -> Call[Shift]:
        """Revokes its credential, and stops its sandbox."""
        return Call("POST", route("shifts", shift, "end"))
