"""What every examination yields."""

from collections.abc import AsyncIterator, Sequence
from typing import Literal

Result = Literal["Passed", "Warning", "Failed", "Skipped"]
Outcomes = AsyncIterator[tuple[Result, str, str | None]]  # with the finding and the fix


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
