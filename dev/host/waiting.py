"""Waiting on conditions."""

import pprint
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_PAUSE = 0.2


def wait_for(
    probe: Callable[[], T], until: Callable[[T], object] = bool, timeout: float = 60, what: str = ""
) -> T:
    """Return the first value of `probe` that satisfies `until`. A missing key or item means "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        last: object = None
        missing = ""
        try:
            last = value = probe()
            if until(value):
                return value
        except LookupError as error:
            missing = f" ({error!r})"
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"waited {timeout:g} s for {what or 'a condition'}{missing}; last value:\n{_show(last)}"
            )
        time.sleep(_PAUSE)


def holds(probe: Callable[[], T], until: Callable[[T], object] = bool, *, seconds: float) -> None:
    """Fail unless every value of `probe` satisfies `until` for this long."""
    __tracebackhide__ = True
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        value = probe()
        if not until(value):
            raise AssertionError(f"did not hold for {seconds:g} s; value:\n{_show(value)}")
        time.sleep(_PAUSE)


def _show(value: object) -> str:
    return value if isinstance(value, str) else pprint.pformat(value, width=110, sort_dicts=False)
