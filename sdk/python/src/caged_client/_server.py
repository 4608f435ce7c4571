"""Which server to call, and with what key."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException

from ._errors import CagedError, Disconnected, refusal

# A command, or a call that waits for a person, may take any time.
_TIMEOUT = httpx.Timeout(None, connect=30)
_MAX_FRAME = 8 << 20


@dataclass(frozen=True)
class Server:
    url: str
    key: str = field(repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"}

    def request_options(self) -> dict[str, Any]:
        return {"headers": self.headers, "timeout": _TIMEOUT, "follow_redirects": False}

    def socket_options(self, path: str) -> dict[str, Any]:
        # No pings: their answers would wait behind output that the caller has not read yet.
        uri = "ws" + self.url.removeprefix("http") + path
        return {"uri": uri, "additional_headers": self.headers, "max_size": _MAX_FRAME, "ping_interval": None}

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turns the failures of both transports into ours."""
        try:
            yield
        except InvalidStatus as error:
            raise refusal(error.response.status_code, error.response.body) from None
        except (httpx.TransportError, WebSocketException, OSError) as error:
            raise Disconnected(
                f"the connection to {self.url} failed ({error}); check that `caged serve` runs"
            ) from error


def find_server(url: str | None, key: str | None) -> Server:
    url, key = url or os.environ.get("CAGED_API_URL"), key or os.environ.get("CAGED_API_KEY")
    if not url:
        local = _local_server()
        url, key = local.url, key or local.key
    # The local server's key never goes to an address that was given.
    if not key or not key.isascii() or not key.isprintable() or " " in key:
        raise CagedError("there is no key, or it has a space or a line break; give api_key, or set CAGED_API_KEY")
    if not url.startswith(("http://", "https://")):
        raise CagedError(f"{url!r} is no server's address; start it with http:// or https://")
    return Server(url.rstrip("/").removesuffix("/v1"), key)


def _local_server() -> Server:
    states = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    home = Path(os.environ.get("CAGED_HOME") or Path(states, "caged"))
    absent = CagedError(f"no server runs on {home}; start `caged serve`, or give api_url and api_key")
    try:
        # A dead server leaves its address behind, and whoever listens there now must not get the key.
        if f":{(home / 'server.lock').stat().st_ino} " not in Path("/proc/locks").read_text():
            raise absent
        written = json.loads((home / "client.json").read_bytes())
        return Server(written["api_url"], written["api_key"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise absent from error
