"""The two ways to carry a plan out. They mirror each other, and hold all of the I/O."""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing, suppress
from typing import Any, TypeVar

import httpx
from websockets.asyncio.client import connect as connect_async
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from ._errors import refusal
from ._plans import POLL_SECONDS, Call, Feed
from ._process import Gathered, Process, Report
from ._server import Server

T = TypeVar("T")


def _checked(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        raise refusal(response.status_code, response.content)
    return response


class Blocking:
    def __init__(self, server: Server, http: httpx.Client) -> None:
        self.server = server
        self.http = http

    def result(self, plan: Call[T] | Gathered[T]) -> T:
        if isinstance(plan, Gathered):
            with closing(self._run(plan.process)) as reports:
                for report in reports:
                    plan.add(report)
            return plan.result()
        while True:
            with self.server.reaching():
                answer = plan.read(_checked(self.http.request(**plan.options(self.server))))
            if (again := plan.again(answer)) is None:
                return answer
            plan = again
            time.sleep(POLL_SECONDS)

    def items(self, plan: Feed[Any] | Process) -> Generator[Any, None, None]:
        return self._run(plan) if isinstance(plan, Process) else self._follow(plan)

    def _follow(self, feed: Feed[T]) -> Generator[T, None, None]:
        with self.server.reaching(), self.http.stream(**feed.request.options(self.server)) as response:
            if not response.is_success:
                raise refusal(response.status_code, response.read())
            for chunk in response.iter_bytes():
                yield from feed.decoder.feed(chunk)
        feed.decoder.finish()

    def _run(self, process: Process) -> Generator[Report, None, None]:
        with self.server.reaching(), connect(**self.server.socket_options(process.path)) as socket:
            socket.send(process.opening)
            while not process.has_ended:
                yield from process.receive(socket.recv())
                # A program may end without reading its input. Its exit is still to be received.
                with suppress(ConnectionClosed):
                    for frame in process.replies():
                        socket.send(frame)


class Awaiting:
    def __init__(self, server: Server, http: httpx.AsyncClient) -> None:
        self.server = server
        self.http = http

    async def result(self, plan: Call[T] | Gathered[T]) -> T:
        if isinstance(plan, Gathered):
            async with aclosing(self._run(plan.process)) as reports:
                async for report in reports:
                    plan.add(report)
            return plan.result()
        while True:
            with self.server.reaching():
                answer = plan.read(_checked(await self.http.request(**plan.options(self.server))))
            if (again := plan.again(answer)) is None:
                return answer
            plan = again
            await asyncio.sleep(POLL_SECONDS)

    def items(self, plan: Feed[Any] | Process) -> AsyncGenerator[Any, None]:
        return self._run(plan) if isinstance(plan, Process) else self._follow(plan)

    async def _follow(self, feed: Feed[T]) -> AsyncGenerator[T, None]:
        with self.server.reaching():
            async with self.http.stream(**feed.request.options(self.server)) as response:
                if not response.is_success:
                    raise refusal(response.status_code, await response.aread())
                async for chunk in response.aiter_bytes():
                    for item in feed.decoder.feed(chunk):
                        yield item
        feed.decoder.finish()

    async def _run(self, process: Process) -> AsyncGenerator[Report, None]:
        with self.server.reaching():
            async with connect_async(**self.server.socket_options(process.path)) as socket:
                await socket.send(process.opening)
                while not process.has_ended:
                    for report in process.receive(await socket.recv()):
                        yield report
                    with suppress(ConnectionClosed):
                        for frame in process.replies():
                            await socket.send(frame)
