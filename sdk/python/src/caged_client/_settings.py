"""Checks the names of settings, where the server would ignore one that it does not know."""

from collections.abc import Iterable
from difflib import get_close_matches


def check_names(given: Iterable[str], shape: type) -> None:
    known = shape.__annotations__
    for name in given:
        if name not in known:
            meant = get_close_matches(str(name), known, n=1) or known
            raise TypeError(f"{name!r} is no setting; use {', '.join(meant)}")
