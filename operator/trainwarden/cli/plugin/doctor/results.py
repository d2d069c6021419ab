"""What every check yields."""

from collections.abc import AsyncIterator
from typing import Literal

Result = Literal["Passed", "Warning", "Failed", "Skipped"]
Finding = tuple[Result, str, str | None]  # the result, a message, and the fix
Results = AsyncIterator[Finding]
