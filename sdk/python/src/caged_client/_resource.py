"""Turns a method that returns a plan into one that carries it out, typed for either client."""

from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from ._drivers import Awaiting, Blocking
from ._plans import Call, Feed
from ._process import Gathered, Process, Report

D = TypeVar("D", Blocking, Awaiting)
P = ParamSpec("P")
T = TypeVar("T")


class Resource(Generic[D]):
    def __init__(self, driver: D) -> None:
        self._driver: D = driver


def _bind(plan: Callable[..., Any], resource: Any, way: str) -> Callable[..., Any]:
    if resource is None:
        return plan
    method, carry_out = plan.__get__(resource), getattr(resource._driver, way)
    return wraps(method)(lambda *arguments, **options: carry_out(method(*arguments, **options)))


class call(Generic[P, T]):
    """An operation with one result."""

    def __init__(self, plan: Callable[Concatenate[Any, P], Call[T] | Gathered[T]]) -> None:
        self._plan = plan

    @overload
    def __get__(self, resource: Resource[Blocking], owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, resource: Resource[Awaiting], owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, resource: Any, owner: type) -> Callable[..., Any]:
        return _bind(self._plan, resource, "result")


class stream(Generic[P, T]):
    """An operation whose items come over time. Closing its generator ends it."""

    @overload
    def __init__(self, plan: Callable[Concatenate[Any, P], Feed[T]]) -> None: ...
    @overload
    def __init__(self: "stream[P, Report]", plan: Callable[Concatenate[Any, P], Process]) -> None: ...
    def __init__(self, plan: Callable[..., Any]) -> None:
        self._plan = plan

    @overload
    def __get__(self, resource: Resource[Blocking], owner: type) -> Callable[P, Generator[T, None, None]]: ...
    @overload
    def __get__(self, resource: Resource[Awaiting], owner: type) -> Callable[P, AsyncGenerator[T, None]]: ...
    def __get__(self, resource: Any, owner: type) -> Callable[..., Any]:
        return _bind(self._plan, resource, "items")
