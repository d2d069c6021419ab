"""Joins every source of progress into one account of a running attempt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.decisions.stall.ranks import Waiter
from trainwarden.model.evidence import Evidence, PodGpus, QueriedProgress
from trainwarden.protocol.layout import COLLECTOR_PORT
from trainwarden.protocol.state import WorkerState
from trainwarden.protocol.waits import RankWait, WaitKind

_VOLUME_PATIENCE = 60
_TIME_ERROR = 2  # a stored time is rounded, and a collector's answer takes a moment
_MAX_WORLD = 65536
_RDMA_TRANSFER_RATE = 1e6  # bytes a second; far above keep-alives, and far below any working link


@dataclass(frozen=True, slots=True)
class Blindness:
    """A source that might be seeing progress, but cannot be read."""

    reason: str
    message: str


@dataclass(frozen=True)
class Signals:
    states: Sequence[WorkerState] = ()  # of the workers that answered for this attempt
    waiters: Sequence[Waiter] = ()  # what their ranks wait for, and the ranks of workers that have finished
    progress_time: float = 0  # of the latest that was really seen; a source that has just started has none
    quiet: float | None = None  # the least of all sources; None if there is none
    stepped: bool = False
    has_signal: bool = False
    queried: bool = False
    blindness: Blindness | None = None
    gpus: Sequence[PodGpus | None] = field(default_factory=list)  # of each running worker
    gpus_expected: bool = False  # they have been read before
    since_veto: float = math.inf
    in_place: bool = False
    is_guessed: bool = False  # its only steps are log lines that look like progress

    def has_progressed_since(self, moment: float) -> bool:
        return self.progress_time > moment + _TIME_ERROR

    @property
    def gpus_missing(self) -> bool:
        return self.gpus_expected and not all(self.gpus)

    @property
    def working_power(self) -> bool:
        return any(gpus and gpus.working_power for gpus in self.gpus)

    @property
    def rdma_transfer(self) -> bool:
        """Whether all ranks may be in a long collective. The traffic is the node's, so it proves no more."""
        rates = [
            (measured.rdma_sent or 0) + (measured.rdma_received or 0)
            for state in self.states
            if (measured := state.measurements)
        ]
        has_two_ends = sum(rate >= _RDMA_TRANSFER_RATE for rate in rates) >= 2
        return has_two_ends and all(waiter.wait.kind == WaitKind.PEERS for waiter in self.waiters)

    @property
    def vetoes_frozen(self) -> bool:
        return self.working_power or self.rdma_transfer

    @property
    def gpus_idle(self) -> float | None:
        """None unless every GPU has been read."""
        known = [gpus.idle_seconds for gpus in self.gpus if gpus]
        return min(known) if known and len(known) == len(self.gpus) else None


def fresh(evidence: Sequence[Evidence], now: float) -> list[Evidence]:
    return [each for each in evidence if now <= each.expires]


def gpus_of(worker: Worker, evidence: Sequence[Evidence]) -> PodGpus | None:
    """Where monitors overlap, the reading that gives the least ground for a restart."""
    readings = [
        e.pod_gpus[worker.pod.meta.key] for e in evidence if worker.pod and worker.pod.meta.key in e.pod_gpus
    ]
    if not readings:
        return None
    return replace(
        max(readings, key=lambda reading: (reading.fault_persists, bool(reading.fault))),
        idle_seconds=min(reading.idle_seconds for reading in readings),
        working_power=any(reading.working_power for reading in readings),
    )


def read_signals(seen: JobSnapshot, started: float, now: float) -> Signals:
    status = seen.job.status
    evidence = fresh(seen.evidence, now)
    running = [worker for worker in seen.workers if worker.is_running]
    # A pod without a launcher reports attempt 0.
    answers = {w.index: w.state for w in running if w.state and w.state.attempt in (0, status.attempt)}
    states = list(answers.values())
    series = _queried(seen, running, evidence)
    quiets = [state.quiet for state in states] + [each.quiet_seconds for each in series]
    if seen.log:
        quiets.append(0 if seen.log.is_finished else now - seen.log.quiet_since)
    # A worker's end is progress, and that worker may have been the only one to report any.
    if quiets and len(running) + len(status.current.succeeded_workers) < len(seen.workers):
        quiets.append(0)
    if quiets and status.current.success_time is not None:
        quiets.append(now - status.current.success_time)
    counted = any(state.steps for state in states) or bool(seen.log and seen.log.matched)
    times = [now - state.quiet - state.unobserved for state in states]
    times += [now for state in states if state.pause_left]
    times += [each.changed or 0 for each in series]
    times += [seen.log.matched_at if seen.log else 0, status.current.success_time or 0]
    return Signals(
        states=states,
        waiters=_waiters(seen, answers, now),
        progress_time=max(times),
        in_place=status.current.in_place,
        is_guessed=bool(seen.log and seen.log.is_guess and not series and not any(s.steps for s in states)),
        # A second is added because a stored time is rounded down, and may be a little late.
        quiet=min(*quiets, now - started + 1) if quiets else None,
        stepped=counted
        or status.current.first_step_time is not None
        or any(each.changed is not None and each.changed > started for each in series),
        has_signal=bool(seen.log or series) or any(state.has_signal for state in states),
        queried=bool(series),
        blindness=_blindness(seen, running, evidence, queried=bool(series), counted=counted),
        gpus=[gpus_of(worker, evidence) for worker in running],
        gpus_expected=status.current.gpus_read,
        since_veto=now - (status.current.veto_time or -math.inf),
    )


def _waiters(seen: JobSnapshot, answers: dict[int, WorkerState], now: float) -> list[Waiter]:
    waiters = [Waiter(index, wait) for index, state in answers.items() for wait in state.waits]
    current = seen.job.status.current
    if not waiters or current.success_time is None:
        return waiters
    # Launchers number the ranks worker by worker. If those that we know of fit that, so will the rest.
    world = min(_MAX_WORLD, max(state.world_size or 0 for state in answers.values()))
    each, rest = divmod(world, len(seen.workers))
    if rest or not each or any(rank // each != w.worker for w in waiters for rank in w.wait.ranks):
        return waiters
    ended = RankWait((), WaitKind.ENDED, "finished", seconds=now - current.success_time)
    return waiters + [
        Waiter(index, replace(ended, ranks=tuple(range(index * each, (index + 1) * each))))
        for index in current.succeeded_workers
    ]


def _queried(
    seen: JobSnapshot, running: Sequence[Worker], evidence: Sequence[Evidence]
) -> list[QueriedProgress]:
    pods = [worker.pod.meta.key for worker in running if worker.pod]
    found = [each.job_progress.get(seen.job.meta.key) for each in evidence]
    found += [each.pod_progress.get(pod) for each in evidence for pod in pods]
    return [series for series in found if series]


def _blindness(
    seen: JobSnapshot,
    running: Sequence[Worker],
    evidence: Sequence[Evidence],
    *,
    queried: bool,
    counted: bool,
) -> Blindness | None:
    status = seen.job.status
    if status.placement and status.placement.collector:
        for worker in sorted(running, key=lambda worker: not worker.state):
            if not worker.state:
                return Blindness(
                    "CollectorUnreachable",
                    f"The collector of {worker} does not answer ({worker.silence or 'not running'}), so "
                    "only what other workers prove counts as a stall. If a NetworkPolicy covers these pods, "
                    f"let the operator reach TCP port {COLLECTOR_PORT}.",
                )
            if worker.state.attempt not in (0, status.attempt):
                return Blindness("Starting", f"Attempt {status.attempt} has not begun in {worker} yet.")
            if worker.state.checkpoint_wait >= _VOLUME_PATIENCE:
                return Blindness(
                    "CheckpointVolumeHangs",
                    f"The checkpoint volume of {worker} does not answer, so stalls cannot be judged, and a "
                    "restart would not help. Check the storage.",
                )
    if seen.log and seen.log.unreadable:
        return Blindness("LogUnreadable", f"Progress in the log cannot be judged: {seen.log.unreadable}.")
    outage = len(evidence) < len(seen.evidence) or any(each.progress_unknown for each in evidence)
    relied_on = status.learned.queried_progress and (outage or seen.evidence_due or not counted)
    if not queried and (relied_on or (not counted and any(each.progress_unknown for each in evidence))):
        return Blindness(
            "ProgressQueryUnavailable",
            "A GPUMonitor's queries.progress gives no fresh answer for this job, so stalls cannot be judged. "
            "See `kubectl describe gpumonitor`.",
        )
    return None
