"""Whether a change on the checkpoint volume is this worker's progress. No I/O and no clock of its own."""

from collections import deque

from trainwarden.collector.checkpoints import Change
from trainwarden.collector.sample import Sample
from trainwarden.protocol.shared_files import LauncherReport, ProcessStats, Role
from trainwarden.protocol.waits import STUCK, RankWait

_KEPT_SECONDS = 120
_MARGIN = 3.0  # a file's time moves before its bytes are counted, and the hook samples once a second


class OwnWrites:
    def __init__(self) -> None:
        self._written: dict[int, float] = {}
        self._history: deque[tuple[float, float]] = deque()  # when, and how many bytes since the last
        self._changes: list[Change] = []
        self._reported_at = 0.0

    def latest(self, sample: Sample, waits: list[RankWait]) -> float:
        """When the newest change that counts was seen, or 0. Each waits for the launcher's next report."""
        launcher, changes = sample.launcher, [*self._changes[-16:], *sample.changes]
        if launcher is None or launcher.written_at < sample.now - _KEPT_SECONDS:
            return max((change.seen_at for change in sample.changes), default=0)
        # A trainer that saves when it is stopped is gone before its bytes are counted.
        if last := [change.seen_at for change in changes if 0 < launcher.stopping_at < change.seen_at]:
            self._changes = []
            return max(last)
        self._note_bytes(launcher)
        self._changes = [change for change in changes if change.seen_at > launcher.written_at]
        due = [change for change in changes if change.seen_at <= launcher.written_at]
        return max((change.seen_at for change in due if self._counts(change, sample, waits)), default=0)

    def _note_bytes(self, launcher: LauncherReport) -> None:
        if launcher.written_at <= self._reported_at:
            return
        written = {pid: use.written_bytes for pid, use in launcher.processes.items()}
        is_unknown = any(count < 0 for count in written.values()) or not self._reported_at
        more = sum(max(0, count - self._written.get(pid, 0)) for pid, count in written.items())
        self._history.append((launcher.written_at, float("inf") if is_unknown else more))
        self._written, self._reported_at = written, launcher.written_at
        while self._history[0][0] < launcher.written_at - _KEPT_SECONDS or len(self._history) > 1000:
            self._history.popleft()

    def _counts(self, change: Change, sample: Sample, waits: list[RankWait]) -> bool:
        since = change.after - _MARGIN
        if sum(count for moment, count in self._history if moment > since) < max(1, change.size / 2):
            return False  # another job's, or another worker's
        if not waits:
            return True
        if change.is_text:  # output if a rank has been at work, and otherwise some thread's log
            return any(each.moved_at > since and each.role != Role.SUPERVISOR for each in _working(sample))
        return not all(wait.kind in STUCK and wait.seconds > sample.now - since for wait in waits)


def _working(sample: Sample) -> list[ProcessStats]:
    all_stats = [stats for stats in sample.stats.values() if stats.role != Role.LOADER]
    return [stats for stats in all_stats if stats.role == Role.RANK] or all_stats
