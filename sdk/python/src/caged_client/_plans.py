"""Requests as data. Each operation is written once as one of these, and a driver carries it out."""

import time
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Self, TypeVar
from urllib.parse import quote

import httpx

from ._errors import Disconnected, message
from ._server import Server
from .types import Event

T = TypeVar("T")

POLL_SECONDS = 0.25


def route(*segments: str | int) -> str:
    """Joins a path in which each segment stays one, whatever it holds."""
    for segment in segments:
        if segment in ("", ".", ".."):
            raise ValueError(f"{segment!r} names nothing; give an id or a name")
    return "/v1/" + "/".join(quote(str(segment), safe="") for segment in segments)


def _message(response: httpx.Response) -> Any:
    return None if response.status_code == 204 else message(response.status_code, response.content)


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    json: object = None
    query: Mapping[str, object] = field(default_factory=dict)
    content: bytes | Iterable[bytes] | AsyncIterable[bytes] | None = None

    def options(self, server: Server) -> dict[str, Any]:
        query = {name: value for name, value in self.query.items() if value is not None}
        own = {"method": self.method, "url": server.url + self.path, "params": query}
        return own | {"json": self.json, "content": self.content}


@dataclass(frozen=True)
class Call(Request, Generic[T]):
    """A request with one answer. With `until`, what its path's end names is read until the answer is that."""

    read: Callable[[httpx.Response], T] = _message
    until: Callable[[T], bool] = lambda _: True
    timeout: float | None = None
    began: float = field(default_factory=time.monotonic)

    def again(self, answer: Any) -> Self | None:
        """The call to make next, if any. It asks by the answer's id, since `last` may come to mean another."""
        if self.until(answer):
            return None
        if self.timeout is not None and time.monotonic() - self.began >= self.timeout:
            raise TimeoutError(f"it still goes on after {self.timeout} s; wait again, or end it")
        return replace(self, path=f"{self.path.rpartition('/')[0]}/{quote(answer['id'], safe='')}")


class Decoder(Generic[T]):
    def feed(self, chunk: bytes) -> Iterator[T]:
        raise NotImplementedError

    def finish(self) -> None:
        """Raises if the answer was not whole."""


class Chunks(Decoder[bytes]):
    def feed(self, chunk: bytes) -> Iterator[bytes]:
        yield chunk


class Events(Decoder[Event]):
    """Splits bytes, since httpx also ends a line at U+2028, which a guest can put in an event."""

    def __init__(self) -> None:
        self._rest = b""
        self._has_ended = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        for line in lines:
            name, _, value = line.partition(b":")
            self._has_ended |= (name, value.strip()) == (b"event", b"end")
            if name == b"data" and not self._has_ended:
                yield message(200, value)

    def finish(self) -> None:
        if not self._has_ended:
            raise Disconnected("the events were cut; follow them again, with the last one's sequence as after_seq")


@dataclass(frozen=True)
class Feed(Generic[T]):
    """A request whose answer is read as it comes."""

    request: Request
    decoder: Decoder[T]
