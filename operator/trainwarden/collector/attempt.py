"""Turns samples into the worker's state. No I/O and no clock of its own."""

from collections.abc import Collection
from dataclasses import dataclass, field

from trainwarden.collector.failure import Failure, find_failure
from trainwarden.collector.own_writes import OwnWrites
from trainwarden.collector.progress import Line
from trainwarden.collector.ranks import RankWatch
from trainwarden.collector.sample import Sample
from trainwarden.protocol.records import Role
from trainwarden.protocol.state import Hook, WorkerState
from trainwarden.protocol.waits import STUCK, RankWait, WaitKind

_MAX_GAP = 5.0  # a longer time between samples was not observed
_LAUNCHER_SILENT = 10.0
_REPORT_WAITS_AFTER = 2.0  # without progress; a job that steps has none worth sending
_HOOK_PATIENCE = 5.0  # for a Python that has just started
_PAUSE_MARGIN = 2.0  # other ranks may still be finishing the step before the pause


@dataclass
class AttemptMemory:
    """What is known of an attempt and cannot be read again. It outlasts a restart of the collector."""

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
    def __init__(self, memory: AttemptMemory, pod_uid: str, now: float) -> None:
        self.memory = memory
        self._pod_uid = pod_uid
        self._observed_at = now
        self._quiet = 0.0
        self._ranks, self._writes = RankWatch(), OwnWrites()
        self._unhooked: dict[int, float] = {}  # Python processes, and since when

    def observe(self, sample: Sample) -> WorkerState:
        memory, launcher, now = self.memory, sample.launcher, sample.now
        if now - self._observed_at > _MAX_GAP:
            self._observed_at, self._ranks = now, RankWatch()
        live = launcher if launcher and now - launcher.written_at < _LAUNCHER_SILENT else None
        waits = self._ranks.observe(sample, live, memory.ranks) if live else []
        progress = (self._read_hook(sample), self._read_lines(sample), self._read_volume(sample, waits))
        self._advance(sample, progressed_at=max(progress))

        asleep = _seconds_in(waits, {*STUCK, WaitKind.TIMER})
        failure = find_failure(sample, launcher) if launcher else Failure()
        return WorkerState(
            pod_uid=self._pod_uid,
            attempt=memory.attempt,
            takes_commands=bool(live and live.is_init and not live.runs_once and live.exit_code != 0),
            stopped=bool(launcher and launcher.stopped),
            exit_code=launcher.exit_code if launcher else None,
            rank_exit_code=failure.rank_exit_code,
            exit_age=None if failure.moment is None else max(0, now - failure.moment),
            out_of_memory=failure.out_of_memory,
            dumped=launcher.dumped if launcher else 0,
            terminating=bool(launcher and launcher.terminating),
            age=max(0, now - memory.began_at),
            steps=memory.steps,
            first_step_age=max(0, now - memory.first_step_at) if memory.steps else None,
            has_signal=memory.has_signal and not self._is_blind(),
            quiet=min(self._quiet, asleep) if self._is_between_loops(sample) else self._quiet,
            unobserved=max(0, now - (memory.progressed_at or memory.began_at) - self._quiet),
            longest_pause=memory.longest_pause,
            pause_left=max(0, memory.paused_until - now),
            still=min(self._quiet, _seconds_in(waits, STUCK)) if waits and not memory.hook_is_off else None,
            hook=self._hook(sample),
            waits=tuple(waits) if self._quiet >= _REPORT_WAITS_AFTER else (),
            checkpoint_wait=sample.checkpoint_wait,
            checkpoint_age=max(0, now - memory.checkpoint_at) if memory.checkpoint_at else None,
            step=memory.step if memory.step is not None else memory.steps or None,
            first_step=memory.first_step,
            total_steps=memory.total_steps,
            loss=memory.loss,
            world_size=memory.world_size,
        )

    def _hook(self, sample: Sample) -> Hook:
        memory, launcher = self.memory, sample.launcher
        if not launcher:
            return Hook.NO_LAUNCHER
        memory.has_had_hook |= bool(sample.records)
        # A fork has no record until it has something to say, so only a pod without any is judged.
        has_hook = any(pid in launcher.processes for pid in sample.records)
        pythons = [pid for pid, use in launcher.processes.items() if use.is_python and not has_hook]
        self._unhooked = {pid: self._unhooked.get(pid, sample.now) for pid in pythons}
        if memory.hook_is_off:
            return Hook.OFF
        if any(sample.now - since >= _HOOK_PATIENCE for since in self._unhooked.values()):
            return Hook.NOT_LOADED
        return Hook.ATTACHED if memory.has_had_hook else Hook.UNKNOWN if pythons else Hook.NO_PYTHON

    def _is_blind(self) -> bool:
        """Silence from a hook that has turned itself off is no evidence."""
        return self.memory.hook_is_off and not self.memory.lines

    def _is_between_loops(self, sample: Sample) -> bool:
        """A finished tqdm bar may be followed by work that has none, so only stillness counts as quiet."""
        memory = self.memory
        has_only_loops = memory.loop_steps > 0 and not (
            memory.optimizer_steps or memory.backward_steps or memory.lines
        )
        return has_only_loops and not any(record.open_loops for record in sample.records.values())

    def _advance(self, sample: Sample, progressed_at: float) -> None:
        memory, now = self.memory, sample.now
        if progressed_at:
            # Trusted only as far as it falls between our own two samples.
            progressed_at = min(max(progressed_at, self._observed_at), now)
            if memory.first_step_at:
                memory.longest_pause = max(memory.longest_pause, self._quiet)
            elif memory.steps:
                stamps = [record.first_step_at for record in sample.records.values() if record.first_step_at]
                memory.first_step_at = max(memory.began_at, min([progressed_at, *stamps]))
            memory.has_signal, memory.progressed_at = True, progressed_at
            self._quiet = now - progressed_at
        elif not sample.checkpoint_wait:  # or else a checkpoint may be growing unseen
            self._quiet += now - self._observed_at
        if self._is_blind() or memory.paused_until > now:
            self._quiet = 0
        self._observed_at = now

    def _read_hook(self, sample: Sample) -> float:
        """When the hook last counted anything, if that is news."""
        memory, latest = self.memory, self.memory.hook_progressed_at
        # Rank 0 has the last word.
        for record in sorted(sample.records.values(), key=lambda record: -record.rank):
            if record.role not in (Role.SUPERVISOR, Role.LOADER):
                memory.has_signal |= bool(record.is_attached)
                memory.hook_is_off |= bool(
                    record.is_off and (record.role != Role.HELPER or record.progressed_at)
                )
            memory.optimizer_steps = max(memory.optimizer_steps, int(record.steps))
            memory.loop_steps = max(memory.loop_steps, int(record.loop_steps))
            memory.backward_steps = max(memory.backward_steps, int(record.backward_steps))
            memory.batches = max(memory.batches, int(record.batches))
            memory.data_wait = max(memory.data_wait, record.data_wait)
            memory.world_size = max(memory.world_size or 0, int(record.world_size)) or None
            if record.loss_readings and not memory.has_own_loss:
                memory.loss = record.loss
            if record.step_readings and not memory.has_own_step:
                memory.step, memory.total_steps = int(record.step), int(record.total_steps) or None
                memory.first_step = int(record.first_step) if memory.first_step is None else memory.first_step
            if record.stepped_at > memory.paused_at + _PAUSE_MARGIN:
                memory.paused_until = 0
            latest = max(latest, record.progressed_at)
        is_news, memory.hook_progressed_at = latest > memory.hook_progressed_at, latest
        return latest if is_news else 0

    def _read_volume(self, sample: Sample, waits: list[RankWait]) -> float:
        written_at = self._writes.latest(sample, waits)
        if written_at <= self.memory.began_at:
            return 0
        self.memory.checkpoint_at = written_at
        return written_at

    def _read_lines(self, sample: Sample) -> float:
        for line in sample.lines:
            self._read_line(line, sample.now)
        return max(sample.now - sample.lines_age, self._observed_at) if sample.lines else 0

    def _read_line(self, line: Line, now: float) -> None:
        memory = self.memory
        if line.pause is not None:
            memory.paused_at, memory.paused_until = now, now + line.pause
        elif line.step is not None and line.step != memory.step:
            memory.paused_until = 0
        if line.pause is None or line.step is not None:
            memory.lines += 1
        if line.step is not None:
            memory.step, memory.has_own_step = line.step, True
            memory.first_step = line.step if memory.first_step is None else memory.first_step
        if line.total is not None:
            memory.total_steps = line.total
        if line.loss is not None:
            memory.loss, memory.has_own_loss = line.loss, True


def _seconds_in(waits: list[RankWait], kinds: Collection[str]) -> float:
    return min((wait.seconds if wait.kind in kinds else 0 for wait in waits), default=0)
