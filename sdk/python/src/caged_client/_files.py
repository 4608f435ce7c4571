"""A sandbox's files."""

from collections.abc import Sequence

from ._errors import CagedError
from ._plans import Call, route
from ._process import Completed, Gathered, Process
from ._resource import D, Resource, call
from ._sandboxes import MAX_BYTES
from .types import FileEntry, GitDiff, Written

_READ = 'exec cat <"$1"'
_WRITE = 'mkdir -p -- "$(dirname -- "$1")" && exec cat >"$1"'


def _transfer(sandbox: str, script: str, path: str, data: bytes) -> Process:
    return Process(sandbox, {"argv": ["sh", "-c", script, "sh", path], "transfer": True}, data)


def _output(completed: Completed) -> bytes:
    if completed.code:
        raise CagedError(f"the file was not copied: {completed.stderr[:1000].decode(errors='replace').strip()!r}")
    return completed.stdout


def _nothing(completed: Completed) -> None:
    _output(completed)


class Files(Resource[D]):
    """A relative `path` leads from the sandbox's working folder."""

    @call
    def list(self, sandbox: str, path: str | None = None) -> Call[Sequence[FileEntry]]:
        """Lists a folder, by name."""
        return Call("GET", route("sandboxes", sandbox, "files"), query={"path": path})

    @call
    def read(self, sandbox: str, path: str) -> Call[str]:
        """Reads up to 1 MiB of UTF-8. Other bytes become U+FFFD."""
        return Call(
            "GET", route("sandboxes", sandbox, "files", "content"), query={"path": path}, read=lambda it: it.text
        )

    @call
    def write(self, sandbox: str, path: str, content: str) -> Call[Written]:
        """Creates or replaces a text file, and any folders above it."""
        return Call("PUT", route("sandboxes", sandbox, "files", "content"), {"content": content}, {"path": path})

    @call
    def download(self, sandbox: str, path: str, *, max_bytes: int = MAX_BYTES) -> Gathered[bytes]:
        """Reads any file exactly, with the image's `cat`."""
        return Gathered(_transfer(sandbox, _READ, path, b""), max_bytes, _output)

    @call
    def upload(self, sandbox: str, path: str, data: bytes) -> Gathered[None]:
        """Writes any file exactly, likewise."""
        return Gathered(_transfer(sandbox, _WRITE, path, data), MAX_BYTES, _nothing)

    @call
    def diff(self, sandbox: str, path: str | None = None) -> Call[GitDiff]:
        """Shows the uncommitted changes of the repository that holds a folder."""
        return Call("GET", route("sandboxes", sandbox, "git", "diff"), query={"path": path})
