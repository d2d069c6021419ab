"""In a job of one process, makes a script's check for distributed training come out false.

The variables stay set for all who use them. Only a line that compares `RANK` or `LOCAL_RANK` with a
default of -1 gets that default, as it would on a laptop.
"""

from __future__ import annotations

import os
import sys

from . import flight_recorder, source

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VARIABLE = "TRAINWARDEN_SINGLE_PROCESS"

_COMPARISONS = ("!=-1", "==-1", ">=0", ">-1", "<0", "!='-1'", "=='-1'")
# With these, the script needs the process group that accelerate makes for it.
_NEEDS_GROUP = ("torch.distributed", "import distributed", "deepspeed", "fsdp")


def attach() -> None:
    if os.environ.get(VARIABLE) != "1" or "TORCHELASTIC_RUN_ID" in os.environ:
        return
    kind = type(os.environ)  # the class, so that a copy of the environment answers for itself
    original = kind.get

    def get(self: Any, key: str, default: object = None) -> object:
        if key in ("RANK", "LOCAL_RANK") and default in (-1, "-1") and _is_only_a_check(key):
            return default
        return original(self, key, default)

    kind.get = get  # type: ignore[assignment, method-assign]


def _is_only_a_check(key: str) -> bool:
    frame = sys._getframe(2)
    if frame.f_code.co_name == "getenv" and frame.f_back:
        frame = frame.f_back
    file = frame.f_code.co_filename
    line = source.text_at(file, frame.f_lineno).replace(" ", "").replace('"', "'")
    after = line.partition(f"'{key}',")[2].partition(")")[2].lstrip(")")
    return (
        after.startswith(_COMPARISONS)
        and not line.startswith("assert")
        and os.environ.get("WORLD_SIZE") == "1"
        and not flight_recorder.distributed()
        and not ("/accelerate/" in file and _needs_group())
    )


def _needs_group() -> bool:
    script = source.lines_of(getattr(sys.modules.get("__main__"), "__file__", None) or "")
    switches = [name for name, value in os.environ.items() if value.lower() == "true"]
    text = "\n".join([*script, *sys.argv, *switches]).lower()
    return any(sign in text for sign in _NEEDS_GROUP)
