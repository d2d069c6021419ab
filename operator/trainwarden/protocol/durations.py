"""Durations such as `90s`, `1.5h` or `1h30m`, in specs, command-line flags and the progress file."""

import re

UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_PART = r"([0-9]+(?:\.[0-9]+)?)([dhms])"
# The subset that specs and flags take: whole numbers, and above zero. The CRDs enforce it too.
WHOLE_AND_POSITIVE = "(0+[dhms])*0*[1-9][0-9]{0,5}[dhms]([0-9]{1,6}[dhms])*"


def parse_duration(text: str) -> float:
    """In seconds."""
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("not a duration such as 90s or 3h")
    return sum(float(count) * UNIT_SECONDS[unit] for count, unit in re.findall(_PART, text))
