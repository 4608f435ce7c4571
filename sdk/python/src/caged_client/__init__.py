"""The client of a self-hosted Caged server. `caged_client.types` has the shape of each message."""

from ._client import AsyncCaged, Caged
from ._errors import CagedError, Disconnected, Refused
from ._process import Completed, Exit, Output, OverBudget

__all__ = [
    "AsyncCaged",
    "Caged",
    "CagedError",
    "Completed",
    "Disconnected",
    "Exit",
    "Output",
    "OverBudget",
    "Refused",
]
