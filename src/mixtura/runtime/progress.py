"""Progress reporting. The library prints nothing; the command line registers a listener that draws a bar."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[float], None]
Listener = Callable[[str, float | None], AbstractContextManager[Advance]]

COMPILING = "Compiling for this machine (first run only)"

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def stage(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """A stage of `total` steps (None: unknown). It yields a callback that takes the steps just completed."""
    listener = _listener.get()
    return listener(description, total) if listener else nullcontext(lambda steps: None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Report the stages of this context to `listener`. None disables reporting."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
