"""Which server to call, with what key, and by what way."""

import json
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from ssl import SSLContext
from typing import Any

import httpx
from websockets.exceptions import InvalidStatus, WebSocketException

from ._errors import CagedError, Disconnected, refusal

_MAX_FRAME = 8 << 20
# The server's goodbye waits behind output that a caller who leaves early will never read.
_CLOSE_SECONDS = 0.1
# Each stream and each waiting call holds a connection, so a limit could deadlock its caller.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=20)


@dataclass(frozen=True)
class Server:
    """Requests and sockets both take their settings from here, so that they cannot differ."""

    url: str
    key: str = field(repr=False)
    # A proxy would see the key, and could not reach this machine's loopback anyway.
    is_local: bool
    ssl: SSLContext
    connect_timeout: float | None

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"}

    def http_options(self) -> dict[str, Any]:
        return {
            "headers": self.headers,
            "limits": _LIMITS,
            # A command, or a call that waits for a person, may take any time.
            "timeout": httpx.Timeout(None, connect=self.connect_timeout),
            "trust_env": not self.is_local,
            "verify": self.ssl,
        }

    def socket_options(self, path: str) -> dict[str, Any]:
        return {
            "uri": "ws" + self.url.removeprefix("http") + path,
            "additional_headers": self.headers,
            "max_size": _MAX_FRAME,
            # The answers to pings would wait behind output that the caller has not read yet.
            "ping_interval": None,
            "open_timeout": self.connect_timeout,
            "close_timeout": _CLOSE_SECONDS,
            "proxy": None if self.is_local else True,
            "ssl": self.ssl if self.url.startswith("https:") else None,
        }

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


def find_server(url: str | None, key: str | None, ssl: SSLContext | None, connect_timeout: float | None) -> Server:
    url, key = url or os.environ.get("CAGED_API_URL"), key or os.environ.get("CAGED_API_KEY")
    is_found_here = not url
    if not url:
        url, local_key = _local_server()
        key = key or local_key
    # The local server's key never goes to an address that was given.
    if not key or not key.isascii() or not key.isprintable() or " " in key:
        raise CagedError("there is no key, or it has a space or a line break; give api_key, or set CAGED_API_KEY")
    is_local = _is_loopback(_host(url)) or is_found_here
    return Server(
        url.rstrip("/").removesuffix("/v1"), key, is_local, ssl or httpx.create_ssl_context(), connect_timeout
    )


def _host(url: str) -> str:
    with suppress(httpx.InvalidURL):
        if url.startswith(("http://", "https://")) and (host := httpx.URL(url).host):
            return host
    raise CagedError(f"{url!r} is no server's address; give http:// or https://, a host, and any port")


def _is_loopback(host: str) -> bool:
    try:
        # This reads each spelling that a connection would take, such as 127.1, and asks no DNS.
        address = ip_address(socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)[0][4][0])
    except (OSError, ValueError):
        return host.removesuffix(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _is_held(lock: Path) -> bool:
    """Only a server holds it exclusively. A client that looks for one shares it for a moment."""
    holder = rf"^\d+: FLOCK +ADVISORY +WRITE +\S+ +\w+:\w+:{lock.stat().st_ino} "
    return re.search(holder, Path("/proc/locks").read_text(), re.MULTILINE) is not None


def _local_server() -> tuple[str, str]:
    states = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
    home = Path(os.environ.get("CAGED_HOME") or Path(states, "caged"))
    absent = CagedError(f"no server runs on {home}; start `caged serve`, or give api_url and api_key")
    try:
        # A dead server leaves its address behind, and whoever listens there now must not get the key.
        if not _is_held(home / "server.lock"):
            raise absent
        written = json.loads((home / "client.json").read_bytes())
        return written["api_url"], written["api_key"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise absent from error
