"""How far a long step has come, for whoever up the call stack wants to know."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listener: ContextVar[Callable[[int, int], None] | None] = ContextVar("listener", default=None)


@contextmanager
def watched(listener: Callable[[int, int], None]) -> Iterator[None]:
    """`listener` hears how many steps of the current stage are done, and of how many."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def tell(done: int, total: int) -> None:
    if listener := _listener.get():
        listener(done, total)
