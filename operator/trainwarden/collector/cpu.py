"""How long the trainer has waited for a CPU, from the launcher's reports. No I/O and no clock of its own."""

from collections.abc import Iterable
from typing import NamedTuple

from trainwarden.protocol.shared_files import LauncherReport


class CpuUse(NamedTuple):
    """Between two reports."""

    seconds: float = 0
    longest_wait: float = 0  # of any process
    periods: float = 0  # of the container's CPU limit
    throttled_periods: float = 0


def cpu_use(old: LauncherReport | None, new: LauncherReport | None) -> CpuUse:
    if not old or not new:
        return CpuUse()
    waits = [
        use.cpu_wait - before.cpu_wait
        for pid, use in new.processes.items()
        if (before := old.processes.get(pid)) and min(use.cpu_wait, before.cpu_wait) >= 0
    ]
    return CpuUse(
        new.written_at - old.written_at if waits else 0,
        max(waits, default=0),
        new.cpu_periods - old.cpu_periods,
        new.throttled_periods - old.throttled_periods,
    )


def cpu_shares(uses: Iterable[CpuUse]) -> tuple[float | None, float | None]:
    """Of the time that a process waited, and of the periods in which the container was throttled."""
    total = CpuUse(*map(sum, zip(*uses, strict=True)))
    return share_of(total.longest_wait, total.seconds), share_of(total.throttled_periods, total.periods)


def share_of(part: float, whole: float) -> float | None:
    """Within range, whatever the trainer has written."""
    return round(min(1, max(0, part / whole)), 4) if whole > 0 else None
