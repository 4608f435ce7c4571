"""Sandboxes, and the programs that run in them."""

import math
from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

from ._plans import Call, Events, Feed, Request, route
from ._process import Completed, Gathered, OverBudget, Process, warn
from ._resource import D, Resource, call, stream
from ._settings import check_names
from .types import CreatedAgentKey, CreateSandbox, Event, ExecResult, ProcessStart, Sandbox

MAX_BYTES = 256 << 20


class ProcessOptions(TypedDict, total=False):
    stdin: bytes
    env: dict[str, str]
    cwd: str
    user: str
    timeout: float


def _process(sandbox: str, command: str | Sequence[str], options: ProcessOptions) -> Process:
    check_names(options, ProcessOptions)
    seconds = options.get("timeout")
    start: ProcessStart = {
        "argv": ["sh", "-c", command] if isinstance(command, str) else [*command],
        "env": options.get("env", {}),
        "cwd": options.get("cwd"),
        "user": options.get("user"),
        "timeout_ms": None if seconds is None else math.ceil(seconds * 1000),
    }
    return Process(sandbox, start, options.get("stdin", b""))


class Sandboxes(Resource[D]):
    """`sandbox` is an id, a name, or `last`."""

    @call
    def create(self, /, **settings: Unpack[CreateSandbox]) -> Call[Sandbox]:
        """Makes a sandbox, and returns once it is set up."""
        check_names(settings, CreateSandbox)
        return Call("POST", route("sandboxes"), settings)

    @call
    def get(self, sandbox: str) -> Call[Sandbox]:
        """Describes it, with its cost and trust score."""
        return Call("GET", route("sandboxes", sandbox))

    @call
    def list(self, *, all: bool = False) -> Call[Sequence[Sandbox]]:
        """With `all`, the destroyed ones too."""
        return Call("GET", route("sandboxes"), query={"all": all})

    @call
    def pause(self, sandbox: str) -> Call[None]:
        """Holds its processes still."""
        return Call("POST", route("sandboxes", sandbox, "pause"))

    @call
    def resume(self, sandbox: str) -> Call[None]:
        """Wakes it from a pause or a stop."""
        return Call("POST", route("sandboxes", sandbox, "resume"))

    @call
    def stop(self, sandbox: str) -> Call[None]:
        """Ends its processes and keeps its files."""
        return Call("POST", route("sandboxes", sandbox, "stop"))

    @call
    def destroy(self, sandbox: str) -> Call[None]:
        """Deletes it and its files. Its record stays."""
        return Call("DELETE", route("sandboxes", sandbox))

    @call
    def set_budget(self, sandbox: str, budget: float) -> Call[Sandbox]:
        """Sets the most dollars that it may spend."""
        return Call("PUT", route("sandboxes", sandbox, "budget"), {"budget": budget})

    @call
    def fork(self, sandbox: str, count: int = 1) -> Call[Sequence[Sandbox]]:
        """Copies it: a microVM with its processes, a container with its files."""
        return Call("POST", route("sandboxes", sandbox, "fork"), {"count": count})

    @call
    def create_agent_key(self, sandbox: str, *, expires_in: int | None = None) -> Call[CreatedAgentKey]:
        """Makes a key that reaches only this sandbox, and whose calls pass the gate."""
        return Call("POST", route("sandboxes", sandbox, "keys"), {"expires_in": expires_in})

    @call
    def exec(self, sandbox: str, command: str, *, timeout: int | None = None) -> Call[ExecResult]:
        """Runs a shell line, and returns both outputs as one text. An agent's key may call this."""
        return Call("POST", route("sandboxes", sandbox, "exec"), {"command": command, "timeout": timeout})

    @call
    def run(
        self,
        sandbox: str,
        command: str | Sequence[str],
        *,
        max_bytes: int = MAX_BYTES,
        on_over_budget: Callable[[OverBudget], object] = warn,
        **options: Unpack[ProcessOptions],
    ) -> Gathered[Completed]:
        """Runs a shell line, or a list of words that no shell sees, and returns its exact bytes.

        If its budget pauses the sandbox, this calls `on_over_budget` and waits on. If that raises, it is killed.
        """
        return Gathered(_process(sandbox, command, options), max_bytes, lambda completed: completed, on_over_budget)

    @stream
    def events(self, sandbox: str, *, session: str | None = None, after_seq: int = 0) -> Feed[Event]:
        """Follows it through its sessions until it is destroyed, from the first or from `session`."""
        query = {"session": session, "after_seq": after_seq}
        return Feed(Request("GET", route("sandboxes", sandbox, "events"), query=query), Events())

    @stream
    def stream(self, sandbox: str, command: str | Sequence[str], **options: Unpack[ProcessOptions]) -> Process:
        """As `run`, but yields output as it comes, and last the exit. Closing this kills the program."""
        return _process(sandbox, command, options)
