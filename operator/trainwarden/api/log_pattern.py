"""Compiles `stall.logPattern`: a tenant's expression, which runs in the operator."""

from typing import Any

import re2

# The cost of a line grows with the compiled size. `\d` is one instruction, `.` 8, and `\pL` 1,200.
MAX_INSTRUCTIONS = 10_000

_OPTIONS = re2.Options()
_OPTIONS.max_mem = 2**20
_OPTIONS.log_errors = False  # it would write to the operator's log for each line that is costly


def compile_pattern(pattern: str) -> Any:
    """Raises ValueError. The library caches compiled patterns."""
    too_large = "is too large once compiled; write + or * in place of long counted repetitions"
    try:
        expression = re2.compile(pattern, _OPTIONS)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(
            too_large if "too large" in cause else f"must be an RE2 expression: {cause}"
        ) from None
    if expression.programsize > MAX_INSTRUCTIONS:
        raise ValueError(too_large)
    return expression
