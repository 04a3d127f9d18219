"""The wall-clock time of the current command."""

import contextlib
import contextvars
import time
from collections.abc import Iterator

_START_TIME: contextvars.ContextVar[float | None] = contextvars.ContextVar("start", default=None)


@contextlib.contextmanager
def measure_command() -> Iterator[None]:
    """Marks the start of a command, unless an enclosing block has. It also works as a decorator."""
    token = _START_TIME.set(_START_TIME.get() or time.monotonic())
    try:
        yield
    finally:
        _START_TIME.reset(token)


def get_command_seconds() -> float | None:
    """Returns the seconds since the command started, or `None` outside of `measure_command`."""
    start_time = _START_TIME.get()
    return None if start_time is None else round(time.monotonic() - start_time, 2)
