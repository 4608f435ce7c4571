"""What a call may raise."""

import json
from typing import Any

from .types import Problem


class CagedError(Exception):
    """Any failure of a call."""


class Disconnected(CagedError):
    """The server cannot be reached, or its answer was cut. The call may have taken effect."""


class Refused(CagedError):
    """The server said no. `problem` is None if something else answered, such as a proxy."""

    def __init__(self, status: int, problem: Problem | None) -> None:
        super().__init__(status, problem)
        self.status = status
        self.problem = problem
        self.code = problem["reason"]["code"] if problem else None

    def __str__(self) -> str:
        return (
            self.problem["detail"] if self.problem else f"the answer is {self.status}, and not Caged's; check api_url"
        )


def message(status: int, body: str | bytes) -> Any:
    """Reads JSON. Anything else in its place comes from something else, such as a proxy's login page."""
    try:
        return json.loads(body)
    except ValueError as error:
        raise Refused(status, None) from error


def refusal(status: int, body: bytes | bytearray | None) -> Refused:
    try:
        return Refused(status, json.loads(body or b""))
    except (ValueError, KeyError, TypeError):
        return Refused(status, None)
