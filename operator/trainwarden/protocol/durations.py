"""Durations such as `90s`, `1.5h` or `1h30m`, in specs, flags, annotations and the progress file."""

import re
from collections.abc import Mapping

UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
# The subset that specs and flags take: whole numbers, and above zero. The CRDs enforce it too.
WHOLE_AND_POSITIVE = "(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*"


def parse_duration(text: str, units: Mapping[str, float] = UNIT_SECONDS) -> float:
    """In seconds."""
    part = rf"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)({'|'.join(sorted(units, key=len, reverse=True))})"
    if not re.fullmatch(f"(?:{part})+", text):
        raise ValueError("not a duration such as 90s or 3h")
    return sum(float(count) * units[unit] for count, unit in re.findall(part, text))
