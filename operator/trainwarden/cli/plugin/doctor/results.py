"""What every check yields."""

from collections.abc import AsyncIterator
from typing import Literal

Result = Literal["Passed", "Warning", "Failed", "Skipped"]
Results = AsyncIterator[tuple[Result, str, str | None]]  # the result, a message, and the fix
