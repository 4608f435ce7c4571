"""The two clients."""

from collections.abc import Callable, Mapping
from ssl import SSLContext
from typing import Any, Generic, Self

import httpx

from ._approvals import Approvals
from ._drivers import Awaiting, Blocking
from ._files import Files
from ._personas import Personas, Shifts
from ._pipelines import Pipelines, Runs
from ._resource import D
from ._sandboxes import Sandboxes
from ._server import find_server
from ._sessions import Sessions
from ._snapshots import Snapshots

_CONNECT_SECONDS = 30
_Hooks = Mapping[str, list[Callable[..., Any]]]


class _Resources(Generic[D]):
    def __init__(self, driver: D) -> None:
        self._driver: D = driver
        self.sandboxes: Sandboxes[D] = Sandboxes(driver)
        self.files: Files[D] = Files(driver)
        self.snapshots: Snapshots[D] = Snapshots(driver)
        self.sessions: Sessions[D] = Sessions(driver)
        self.approvals: Approvals[D] = Approvals(driver)
        self.pipelines: Pipelines[D] = Pipelines(driver)
        self.runs: Runs[D] = Runs(driver)
        self.personas: Personas[D] = Personas(driver)
        self.shifts: Shifts[D] = Shifts(driver)


class Caged(_Resources[Blocking]):
    """A blocking client. By default it calls the server of CAGED_API_URL, or else the local one.

    `ssl` and `connect_timeout` hold for requests and sockets alike. `event_hooks` are httpx's, and see requests alone.
    """

    def __init__(
        self,
        api_url: str | None = None,
        api_key: str | None = None,
        *,
        ssl: SSLContext | None = None,
        connect_timeout: float | None = _CONNECT_SECONDS,
        event_hooks: _Hooks | None = None,
    ) -> None:
        server = find_server(api_url, api_key, ssl, connect_timeout)
        super().__init__(Blocking(server, httpx.Client(**server.http_options(), event_hooks=event_hooks)))

    def close(self) -> None:
        """Closes its connections. Sandboxes go on."""
        self._driver.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncCaged(_Resources[Awaiting]):
    """The same as `Caged`, for asyncio."""

    def __init__(
        self,
        api_url: str | None = None,
        api_key: str | None = None,
        *,
        ssl: SSLContext | None = None,
        connect_timeout: float | None = _CONNECT_SECONDS,
        event_hooks: _Hooks | None = None,
    ) -> None:
        server = find_server(api_url, api_key, ssl, connect_timeout)
        super().__init__(Awaiting(server, httpx.AsyncClient(**server.http_options(), event_hooks=event_hooks)))

    async def close(self) -> None:
        """Closes its connections. Sandboxes go on."""
        await self._driver.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
