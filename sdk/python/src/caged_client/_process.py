"""The client's side of a process's socket, with no I/O of its own."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from ._errors import CagedError, Refused, message
from ._plans import route
from .types import ProcessStart

T = TypeVar("T")

# How much input the server takes ahead of its credit.
_WINDOW = 1 << 20


@dataclass(frozen=True)
class Output:
    """Bytes that a program wrote. A character may be split between two."""

    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class OverBudget:
    """The sandbox is paused for what it has spent. The program goes on if that limit is raised."""

    message: str


@dataclass(frozen=True)
class Exit:
    """How a program ended. `code` is as in a shell."""

    code: int
    signal: int | None
    timed_out: bool


@dataclass(frozen=True)
class Completed(Exit):
    """A program's end, with all that it wrote."""

    stdout: bytes
    stderr: bytes


Report = Output | OverBudget | Exit


class Process:
    def __init__(self, sandbox: str, start: ProcessStart, stdin: bytes) -> None:
        self.path = route("sandboxes", sandbox, "process")
        self.opening = json.dumps({"type": "start", **start})
        self.has_ended = False
        self._input: memoryview | None = memoryview(stdin)
        self._credit = 0

    def receive(self, frame: str | bytes) -> Iterator[Report]:
        if isinstance(frame, bytes):
            yield Output("stdout" if frame[0] == 1 else "stderr", frame[1:])
            return
        report = message(101, frame)
        match report["type"]:
            case "started":
                self._credit = _WINDOW
            case "credit":
                self._credit += report["bytes"]
            case "over_budget":
                yield OverBudget(report["message"])
            case "failed":
                raise Refused(report["problem"]["status"], report["problem"])
            case "exit":
                self.has_ended = True
                yield Exit(report["code"], report.get("signal"), report["timed_out"])

    def replies(self) -> Iterator[str | bytes]:
        """As much input as there is credit for, and then its end."""
        if self._input is None or not self._credit or self.has_ended:
            return
        piece, self._input = self._input[: self._credit], self._input[self._credit :]
        self._credit -= len(piece)
        if piece:
            yield b"\0" + piece
        if not self._input:
            self._input = None
            yield json.dumps({"type": "close_input"})


def warn(report: OverBudget) -> None:
    """Without a word, a call that waits on a paused sandbox only seems to hang."""
    logging.getLogger("caged_client").warning("%s", report.message)


class Gathered(Generic[T]):
    """A process whose output is kept, up to a limit, since a guest may write without end."""

    def __init__(
        self,
        process: Process,
        limit: int,
        read: Callable[[Completed], T],
        on_over_budget: Callable[[OverBudget], object] = warn,
    ) -> None:
        self.process = process
        self._limit = limit
        self._read = read
        self._on_over_budget = on_over_budget
        self._kept = {"stdout": bytearray(), "stderr": bytearray()}
        self._exit: Exit | None = None

    def add(self, report: Report) -> None:
        if isinstance(report, Exit):
            self._exit = report
        elif isinstance(report, OverBudget):
            self._on_over_budget(report)
        else:
            self._kept[report.stream] += report.data
            if sum(map(len, self._kept.values())) > self._limit:
                raise CagedError(f"it wrote over {self._limit} bytes, and was ended; raise max_bytes, or use stream")

    def result(self) -> T:
        assert self._exit, "a process's reports end with its exit"
        stdout, stderr = map(bytes, self._kept.values())
        return self._read(Completed(self._exit.code, self._exit.signal, self._exit.timed_out, stdout, stderr))
