"""Joins what the ranks, the logs and the GPUMonitors report about a running attempt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from trainwarden.api.job_reasons import JobReason
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.decisions.stall.ranks import WorkerWait
from trainwarden.model.evidence import Evidence, PodGpus
from trainwarden.protocol.layout import COLLECTOR_PORT
from trainwarden.protocol.state import WorkerState
from trainwarden.protocol.waits import RankWait, WaitKind

_VOLUME_TIMEOUT = 60
TIME_ERROR = 2  # a stored time is rounded, and a collector's answer takes a moment
_MAX_WORLD = 65536
_RDMA_TRANSFER_RATE = 1e6  # bytes a second; far above keep-alives, and far below any working link


@dataclass(frozen=True, slots=True)
class SignalOutage:
    """A source that might be seeing progress, but cannot be read."""

    reason: JobReason
    message: str


@dataclass(frozen=True)
class Signals:
    started: float  # the attempt's start time
    states: Sequence[WorkerState] = ()  # of the workers that answered for this attempt
    waiters: Sequence[
        WorkerWait
    ] = ()  # what their ranks wait for, and the ranks of workers that have finished
    progress_time: float = 0  # when progress was last really seen, which a new source cannot know
    quiet: float | None = None  # seconds without progress, by the most recent source, if any
    stepped: bool = False  # it has taken a step
    has_signal: bool = False  # something could report progress
    queried: bool = False  # a GPUMonitor's `queries.progress` reports on it
    outage: SignalOutage | None = None
    gpus: Sequence[PodGpus | None] = field(default_factory=list)  # of each running worker
    gpus_missing: bool = False  # they have been read before, but now some are not
    since_busy: float = math.inf  # seconds since `hardware_is_busy` last held
    in_place: bool = False
    is_guessed: bool = False  # its only steps are log lines that look like progress

    def has_progressed_since(self, moment: float) -> bool:
        return self.progress_time > moment + TIME_ERROR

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
    def hardware_is_busy(self) -> bool:
        """Then the ranks do not count as frozen, however they look."""
        return self.working_power or self.rdma_transfer

    @property
    def gpus_idle(self) -> float | None:
        """None unless every GPU has been read."""
        known = [gpus.idle_seconds for gpus in self.gpus if gpus]
        return min(known) if known and len(known) == len(self.gpus) else None


def fresh(evidence: Sequence[Evidence], now: float) -> list[Evidence]:
    return [each for each in evidence if now <= each.expires]


def gpus_of(worker: Worker, job: JobSnapshot) -> PodGpus | None:
    """Where monitors overlap, the reading that gives the least ground for a restart."""
    key, evidence = worker.pod and worker.pod.meta.key, fresh(job.evidence, job.now)
    readings = [each.pod_gpus[key] for each in evidence if key and key in each.pod_gpus]
    if not readings:
        return None
    return replace(
        max(readings, key=lambda reading: (reading.fault_persists, bool(reading.fault))),
        idle_seconds=min(reading.idle_seconds for reading in readings),
        working_power=any(reading.working_power for reading in readings),
    )


def read_signals(job: JobSnapshot, started: float) -> Signals:
    status, now = job.resource.status, job.now
    evidence = fresh(job.evidence, now)
    running = [worker for worker in job.workers if worker.is_running]
    # A pod without a launcher reports attempt 0.
    answers = {w.index: w.state for w in running if w.state and w.state.attempt in (0, status.attempt)}
    states, gpus = list(answers.values()), [gpus_of(worker, job) for worker in running]
    found = [each.job_progress.get(job.meta.key) for each in evidence]
    found += [each.pod_progress.get(w.pod.meta.key) for each in evidence for w in running if w.pod]
    series = [each for each in found if each]
    quiets = [state.quiet for state in states] + [each.quiet_seconds for each in series]
    if job.log:
        quiets.append(0 if job.log.is_finished else now - job.log.quiet_since)
    # A worker's end is progress, and that worker may have been the only one to report any.
    if quiets and len(running) + len(status.current.succeeded_workers) < len(job.workers):
        quiets.append(0)
    if quiets and status.current.success_time is not None:
        quiets.append(now - status.current.success_time)
    counted = any(state.steps for state in states) or bool(job.log and job.log.matched)
    times = [now - state.quiet - state.unobserved for state in states]
    times += [now for state in states if state.pause_left]
    times += [each.changed or 0 for each in series]
    times += [job.log.matched_at if job.log else 0, status.current.success_time or 0]
    return Signals(
        started=started,
        states=states,
        waiters=_waiters(job, answers),
        progress_time=max(times),
        in_place=status.current.in_place,
        is_guessed=bool(job.log and job.log.is_guess and not series and not any(s.steps for s in states)),
        # A second is added because a stored time is rounded down, and may be a little late.
        quiet=min(*quiets, now - started + 1) if quiets else None,
        stepped=counted
        or status.current.first_step_time is not None
        or any(each.changed is not None and each.changed > started for each in series),
        has_signal=bool(job.log or series) or any(state.has_signal for state in states),
        queried=bool(series),
        outage=_worker_outage(job, running) or _other_outage(job, queried=bool(series), counted=counted),
        gpus=gpus,
        gpus_missing=status.current.gpus_read and not all(gpus),
        since_busy=now - (status.current.veto_time or -math.inf),
    )


def _waiters(job: JobSnapshot, answers: dict[int, WorkerState]) -> list[WorkerWait]:
    waiters = [WorkerWait(index, wait) for index, state in answers.items() for wait in state.waits]
    current = job.resource.status.current
    if not waiters or current.success_time is None:
        return waiters
    # Launchers number the ranks worker by worker. If those that we know of fit that, so will the rest.
    world = min(_MAX_WORLD, max(state.world_size or 0 for state in answers.values()))
    each, rest = divmod(world, len(job.workers))
    if rest or not each or any(rank // each != w.worker for w in waiters for rank in w.wait.ranks):
        return waiters
    ended = RankWait((), WaitKind.ENDED, "finished", seconds=job.now - current.success_time)
    return waiters + [
        WorkerWait(index, replace(ended, ranks=tuple(range(index * each, (index + 1) * each))))
        for index in current.succeeded_workers
    ]


def _worker_outage(job: JobSnapshot, running: Sequence[Worker]) -> SignalOutage | None:
    attempt, placement = job.resource.status.attempt, job.resource.status.placement
    for worker in sorted(running, key=lambda w: not w.state) if placement and placement.collector else ():
        if not worker.state:
            return SignalOutage(
                JobReason.COLLECTOR_UNREACHABLE,
                f"The collector of {worker} does not answer ({worker.collector_error or 'not running'}), so "
                "only what other workers prove counts as a stall. If a NetworkPolicy covers these pods, "
                f"let the operator reach TCP port {COLLECTOR_PORT}.",
            )
        if worker.state.attempt not in (0, attempt):
            return SignalOutage(JobReason.STARTING, f"Attempt {attempt} has not begun in {worker} yet.")
        if worker.state.checkpoint_wait >= _VOLUME_TIMEOUT:
            return SignalOutage(
                JobReason.CHECKPOINT_VOLUME_HANGS,
                f"The checkpoint volume of {worker} does not answer, so stalls cannot be judged, and a "
                "restart would not help. Check the storage.",
            )
    return None


def _other_outage(job: JobSnapshot, *, queried: bool, counted: bool) -> SignalOutage | None:
    if job.log and (error := job.log.unreadable):
        return SignalOutage(JobReason.LOG_UNREADABLE, f"Progress in the log cannot be judged: {error}.")
    evidence = fresh(job.evidence, job.now)
    query_fails = any(each.progress_unknown for each in evidence)
    has_gap = query_fails or len(evidence) < len(job.evidence) or job.evidence_due
    relied_on = job.resource.status.learned.queried_progress and (has_gap or not counted)
    if not queried and (relied_on or (query_fails and not counted)):
        return SignalOutage(
            JobReason.PROGRESS_QUERY_UNAVAILABLE,
            "A GPUMonitor's queries.progress gives no fresh answer for this job, so stalls cannot be judged. "
            "See `kubectl describe gpumonitor`.",
        )
    return None
