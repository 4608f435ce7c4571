"""The two clients."""

from typing import Generic, Self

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

# Each stream and each waiting call holds a connection, so a limit could deadlock its caller.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)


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
    """A blocking client. By default it calls the server of CAGED_API_URL, or else the local one."""

    def __init__(self, api_url: str | None = None, api_key: str | None = None, *, http: httpx.Client | None = None):
        super().__init__(Blocking(find_server(api_url, api_key), http or httpx.Client(limits=_LIMITS)))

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
        self, api_url: str | None = None, api_key: str | None = None, *, http: httpx.AsyncClient | None = None
    ):
        super().__init__(Awaiting(find_server(api_url, api_key), http or httpx.AsyncClient(limits=_LIMITS)))

    async def close(self) -> None:
        """Closes its connections. Sandboxes go on."""
        await self._driver.http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
