"""Turns samples into the worker's state. No I/O and no clock of its own."""

from collections.abc import Collection
from dataclasses import dataclass, field

from trainwarden.collector.failure import Failure, find_failure
from trainwarden.collector.own_writes import OwnWrites
from trainwarden.collector.progress import Line
from trainwarden.collector.ranks import RankTracker
from trainwarden.collector.sample import Sample
from trainwarden.protocol.shared_files import Role
from trainwarden.protocol.state import Hook, WorkerState
from trainwarden.protocol.waits import STUCK, RankWait, WaitKind

_MAX_GAP = 5.0  # a longer time between samples was not observed
_LAUNCHER_SILENT = 10.0
_REPORT_WAITS_AFTER = 2.0  # without progress; a job that steps has none worth sending
_HOOK_LOAD_SECONDS = 5.0  # for a Python that has just started
_PAUSE_MARGIN = 2.0  # other ranks may still be finishing the step before the pause


@dataclass
class AttemptCounters:
    """What cannot be read from the pod again. It is saved, to survive a restart of the collector."""

    attempt: int = 0
    began_at: float = 0
    optimizer_steps: int = 0
    loop_steps: int = 0
    backward_steps: int = 0
    batches: int = 0
    lines: int = 0
    first_step_at: float = 0
    hook_progressed_at: float = 0
    longest_pause: float = 0
    paused_at: float = 0
    paused_until: float = 0
    has_signal: bool = False
    hook_is_off: bool = False
    data_wait: float = 0
    world_size: int | None = None
    step: int | None = None
    total_steps: int | None = None
    loss: float | None = None
    has_own_loss: bool = False
    checkpoint_at: float = 0
    has_own_step: bool = False  # from the progress file
    progressed_at: float = 0
    has_had_hook: bool = False
    ranks: list[list[int]] = field(default_factory=list)
    first_step: int | None = None

    @property
    def steps(self) -> int:
        return max(self.hook_steps, self.lines)

    @property
    def hook_steps(self) -> int:
        return self.optimizer_steps or self.backward_steps or self.loop_steps


class AttemptTracker:
    def __init__(self, counters: AttemptCounters, pod_uid: str, now: float) -> None:
        self.counters = counters
        self._pod_uid = pod_uid
        self._observed_at = now
        self._quiet = 0.0
        self._ranks, self._writes = RankTracker(), OwnWrites()
        self._unhooked: dict[int, float] = {}  # Python processes, and since when

    def observe(self, sample: Sample) -> WorkerState:
        counters, launcher, now = self.counters, sample.launcher, sample.now
        if now - self._observed_at > _MAX_GAP:
            self._observed_at, self._ranks = now, RankTracker()
        live = launcher if launcher and now - launcher.written_at < _LAUNCHER_SILENT else None
        waits = self._ranks.observe(sample, live, counters.ranks) if live else []
        progress = (self._read_hook(sample), self._read_lines(sample), self._read_volume(sample, waits))
        self._advance(sample, progressed_at=max(progress))

        blocked = _seconds_in(waits, {*STUCK, WaitKind.TIMER})
        failure = find_failure(sample, launcher) if launcher else Failure()
        return WorkerState(
            pod_uid=self._pod_uid,
            attempt=counters.attempt,
            takes_commands=bool(live and live.is_init and not live.runs_once and live.exit_code != 0),
            stopped=bool(launcher and launcher.stopped),
            exit_code=launcher.exit_code if launcher else None,
            rank_exit_code=failure.rank_exit_code,
            exit_age=None if failure.moment is None else max(0, now - failure.moment),
            out_of_memory=failure.out_of_memory,
            dumped=launcher.dumped if launcher else 0,
            terminating=bool(launcher and launcher.terminating),
            age=max(0, now - counters.began_at),
            steps=counters.steps,
            first_step_age=max(0, now - counters.first_step_at) if counters.steps else None,
            has_signal=counters.has_signal and not self._has_lost_signal(),
            quiet=min(self._quiet, blocked) if self._is_between_loops(sample) else self._quiet,
            unobserved=max(0, now - (counters.progressed_at or counters.began_at) - self._quiet),
            longest_pause=counters.longest_pause,
            pause_left=max(0, counters.paused_until - now),
            still=min(self._quiet, _seconds_in(waits, STUCK)) if waits and not counters.hook_is_off else None,
            hook=self._hook(sample),
            waits=tuple(waits) if self._quiet >= _REPORT_WAITS_AFTER else (),
            checkpoint_wait=sample.checkpoint_wait,
            checkpoint_age=max(0, now - counters.checkpoint_at) if counters.checkpoint_at else None,
            step=counters.step if counters.step is not None else counters.steps or None,
            first_step=counters.first_step,
            total_steps=counters.total_steps,
            loss=counters.loss,
            world_size=counters.world_size,
        )

    def _hook(self, sample: Sample) -> Hook:
        counters, launcher = self.counters, sample.launcher
        if not launcher:
            return Hook.NO_LAUNCHER
        counters.has_had_hook |= bool(sample.stats)
        # A forked child has no stats file until its first progress, so one hooked process is enough.
        has_hook = any(pid in launcher.processes for pid in sample.stats)
        pythons = [pid for pid, use in launcher.processes.items() if use.is_python and not has_hook]
        self._unhooked = {pid: self._unhooked.get(pid, sample.now) for pid in pythons}
        if counters.hook_is_off:
            return Hook.OFF
        if any(sample.now - since >= _HOOK_LOAD_SECONDS for since in self._unhooked.values()):
            return Hook.NOT_LOADED
        return Hook.ATTACHED if counters.has_had_hook else Hook.UNKNOWN if pythons else Hook.NO_PYTHON

    def _has_lost_signal(self) -> bool:
        """A lack of progress means nothing once the hook has turned itself off."""
        return self.counters.hook_is_off and not self.counters.lines

    def _is_between_loops(self, sample: Sample) -> bool:
        """A finished tqdm bar may be followed by work that has none, so only blocked time counts as quiet."""
        counters = self.counters
        has_only_loops = counters.loop_steps > 0 and not (
            counters.optimizer_steps or counters.backward_steps or counters.lines
        )
        return has_only_loops and not any(stats.open_loops for stats in sample.stats.values())

    def _advance(self, sample: Sample, progressed_at: float) -> None:
        counters, now = self.counters, sample.now
        if progressed_at:
            # Trusted only as far as it falls between our own two samples.
            progressed_at = min(max(progressed_at, self._observed_at), now)
            if counters.first_step_at:
                counters.longest_pause = max(counters.longest_pause, self._quiet)
            elif counters.steps:
                stamps = [stats.first_step_at for stats in sample.stats.values() if stats.first_step_at]
                counters.first_step_at = max(counters.began_at, min([progressed_at, *stamps]))
            counters.has_signal, counters.progressed_at = True, progressed_at
            self._quiet = now - progressed_at
        elif not sample.checkpoint_wait:  # or else a checkpoint may be growing unseen
            self._quiet += now - self._observed_at
        if self._has_lost_signal() or counters.paused_until > now:
            self._quiet = 0
        self._observed_at = now

    def _read_hook(self, sample: Sample) -> float:
        """When the hook last counted anything, or 0 if that has not changed."""
        counters, latest = self.counters, self.counters.hook_progressed_at
        # Rank 0 comes last, so its values win.
        for stats in sorted(sample.stats.values(), key=lambda stats: -stats.rank):
            if stats.role not in (Role.SUPERVISOR, Role.LOADER):
                counters.has_signal |= bool(stats.is_attached)
                counters.hook_is_off |= bool(
                    stats.is_off and (stats.role != Role.HELPER or stats.progressed_at)
                )
            counters.optimizer_steps = max(counters.optimizer_steps, int(stats.steps))
            counters.loop_steps = max(counters.loop_steps, int(stats.loop_steps))
            counters.backward_steps = max(counters.backward_steps, int(stats.backward_steps))
            counters.batches = max(counters.batches, int(stats.batches))
            counters.data_wait = max(counters.data_wait, stats.data_wait)
            counters.world_size = max(counters.world_size or 0, int(stats.world_size)) or None
            if stats.loss_readings and not counters.has_own_loss:
                counters.loss = stats.loss
            if stats.step_readings and not counters.has_own_step:
                counters.step, counters.total_steps = int(stats.step), int(stats.total_steps) or None
                counters.first_step = (
                    int(stats.first_step) if counters.first_step is None else counters.first_step
                )
            if stats.stepped_at > counters.paused_at + _PAUSE_MARGIN:
                counters.paused_until = 0
            latest = max(latest, stats.progressed_at)
        is_newer, counters.hook_progressed_at = latest > counters.hook_progressed_at, latest
        return latest if is_newer else 0

    def _read_volume(self, sample: Sample, waits: list[RankWait]) -> float:
        written_at = self._writes.latest(sample, waits)
        if written_at <= self.counters.began_at:
            return 0
        self.counters.checkpoint_at = written_at
        return written_at

    def _read_lines(self, sample: Sample) -> float:
        for line in sample.lines:
            self._read_line(line, sample.now)
        return max(sample.now - sample.lines_age, self._observed_at) if sample.lines else 0

    def _read_line(self, line: Line, now: float) -> None:
        counters = self.counters
        if line.pause is not None:
            counters.paused_at, counters.paused_until = now, now + line.pause
        elif line.step is not None and line.step != counters.step:
            counters.paused_until = 0
        if line.pause is None or line.step is not None:
            counters.lines += 1
        if line.step is not None:
            counters.step, counters.has_own_step = line.step, True
            counters.first_step = line.step if counters.first_step is None else counters.first_step
        if line.total is not None:
            counters.total_steps = line.total
        if line.loss is not None:
            counters.loss, counters.has_own_loss = line.loss, True


def _seconds_in(waits: list[RankWait], kinds: Collection[str]) -> float:
    return min((wait.seconds if wait.kind in kinds else 0 for wait in waits), default=0)
