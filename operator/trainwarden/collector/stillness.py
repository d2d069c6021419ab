"""The pod's verdict on whether it is frozen. Any doubt counts as movement."""

from dataclasses import dataclass

from trainwarden.collector.sample import Sample
from trainwarden.protocol.records import LauncherReport, ProcessUse, Record, Role, Waiting

# Per second. Heartbeats, watchdogs and metric loggers stay below these.
CPU_FLOOR = 0.03  # of a core, for each process
IO_FLOOR = 16 * 1024  # bytes, for each process
NETWORK_FLOOR = 4 * 1024  # bytes, for the pod

_MAX_SAVED_SECONDS = 30
_HOOK_SILENT_SECONDS = 2


@dataclass(slots=True)
class _Allowance:
    """Unused floor is saved up for a while, so that a logger's burst twice a minute stays under it."""

    floor: float
    saved: float = 0

    def is_exceeded(self, used: float, seconds: float) -> bool:
        left = self.saved + self.floor * seconds - max(0, used)
        self.saved = min(max(0, left), self.floor * _MAX_SAVED_SECONDS)
        return left < 0


@dataclass(slots=True)
class _Process:
    last: ProcessUse
    cpu: _Allowance
    io: _Allowance


class Stillness:
    def __init__(self, now: float) -> None:
        self._moved_at = self._sampled_at = self._reported_at = now
        self._network = _Allowance(NETWORK_FLOOR)
        self._processes: dict[int, _Process] = {}

    def observe(self, sample: Sample, launcher: LauncherReport, progressed_at: float) -> float | None:
        """For how long it has been frozen, or None without stacks of every rank."""
        sampled_at, reported_at, self._sampled_at = self._sampled_at, self._reported_at, sample.now
        self._moved_at = max(self._moved_at, progressed_at)
        # Use in the interval of the last progress is put down to that. If it goes on, the next shows it.
        if (
            self._network.is_exceeded(sample.network_bytes, sample.now - sampled_at)
            and sampled_at > progressed_at
        ):
            self._moved_at = sample.now
        is_busy = launcher.written_at > reported_at and self._is_any_process_busy(sample, launcher)
        if is_busy and reported_at > progressed_at:
            self._moved_at = max(self._moved_at, launcher.written_at)

        ranks = _ranks([record for pid, record in sample.records.items() if pid in launcher.processes])
        if not ranks or any(record.is_off for record in ranks):
            self._moved_at = sample.now
            return None
        # A hook that has gone silent is stopped or shut out of the GIL, and so its stack stands still.
        self._moved_at = min(sample.now, max(self._moved_at, *(record.moved_at for record in ranks)))
        return sample.now - self._moved_at

    def _is_any_process_busy(self, sample: Sample, launcher: LauncherReport) -> bool:
        seconds, self._reported_at = launcher.written_at - self._reported_at, launcher.written_at
        known, self._processes, is_busy = self._processes, {}, False
        for pid, use in launcher.processes.items():
            process = known.get(pid) or _Process(
                ProcessUse(False, 0, 0), _Allowance(CPU_FLOOR), _Allowance(IO_FLOOR)
            )
            computes = process.cpu.is_exceeded(use.cpu_seconds - process.last.cpu_seconds, seconds)
            moves_data = process.io.is_exceeded(use.io_bytes - process.last.io_bytes, seconds)
            is_busy |= moves_data or (computes and not _waits_for_ranks(sample.records.get(pid), sample.now))
            process.last = use
            self._processes[pid] = process
        return is_busy


def _ranks(records: list[Record]) -> list[Record]:
    ranks = [record for record in records if record.role == Role.RANK]
    return ranks or [record for record in records if record.role in (Role.PROGRAM, Role.HELPER)]


def _waits_for_ranks(record: Record | None, now: float) -> bool:
    """Such a rank spins a core, as NCCL does, without computing anything."""
    return bool(
        record and record.waiting == Waiting.FOR_RANKS and now - record.sampled_at < _HOOK_SILENT_SECONDS
    )
