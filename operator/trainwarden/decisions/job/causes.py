"""Finds the one root cause among all that has gone wrong with an attempt's workers."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from trainwarden.api.base import format_duration, printable
from trainwarden.api.job_reasons import EndReason
from trainwarden.api.job_status import Attempt, TrainingJobStatus
from trainwarden.decisions.job.crash_logs import exception_in, last_lines
from trainwarden.decisions.job.preemption import notice_on
from trainwarden.decisions.job.signals import gpus_of
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.model.cluster import Container
from trainwarden.protocol.layout import COLLECTOR, TRAINER
from trainwarden.protocol.stacks import log_of_attempt

# Kubernetes takes up to 50 s to call a node not ready; a crashed worker's launcher waits 120 s.
_NODE_TIMEOUT = 75
_UNREADY_NODE_GRACE = 60
_RECENT_PROGRESS = 15
# How a rank ends when it loses a peer: an exception, NCCL's abort, or torchrun's SIGTERM.
_LOST_PEER_CODES = (1, 128 + signal.SIGABRT, 128 + signal.SIGTERM)
_STOP_CODES = (128 + signal.SIGTERM, 128 + signal.SIGKILL)
_COLLECTIVE_TIMEOUT = re.compile(
    r"collective operation timeout|Timed out waiting \d+ms|wait timeout after \d+ms|watchdog got stuck"
    r"|failed to pass monitoredBarrier|Timed out after \d+ seconds waiting|Barrier timed out"
)
_DISTRIBUTED = re.compile(r"torch/(distributed/|nn/parallel/distributed)|DistributedDataParallel")
# What the kubelet says when it ends a pod for that pod's own limits.
_OWN_LIMIT = re.compile(
    r"DeadlineExceeded|Evicted: .*(Usage of EmptyDir|local storage usage|local ephemeral storage limit)"
)
_KUBELET_TIMEOUT = 10
_EVENT_LIFETIME = 3000  # the API server keeps them for an hour, by default


@dataclass(frozen=True, slots=True)
class Ending:
    reason: EndReason
    message: str
    worker: Worker | None = None
    exit_code: int | None = None
    charged: bool = False  # it counts toward `restarts.limit`
    early: bool = False  # a crash before all workers ran
    needs_new_pods: bool = False
    stalled_since: float | None = None


@dataclass(frozen=True, slots=True)
class UnexplainedCrash:
    """A crash that may yet turn out to follow from a lost node or an eviction."""

    message: str
    recheck: float  # in seconds


Cause = Ending | UnexplainedCrash


@dataclass(frozen=True, slots=True)
class _Crash:
    worker: Worker
    code: int
    age: float | None
    out_of_memory: bool
    container: Container | None = None


def has_succeeded(status: TrainingJobStatus, job: JobSnapshot, worker: Worker) -> bool:
    """Exit code 0 alone proves nothing: without the launcher, an evicted trainer may save and exit 0."""
    pod, batch_job, details = worker.pod, job.batch_job, job.failure_details
    if not pod:
        gone_complete = batch_job is not None and worker.index in batch_job.completed
        if not gone_complete or status.current.exit_code_is_trusted:
            return gone_complete
        return details is not None and worker.index not in details.stopped and not _events_have_expired(job)
    trainer = worker.container(TRAINER)
    if not trainer or trainer.exit_code != 0:
        return False
    if pod.disruption or pod.meta.deleted:
        return status.current.exit_code_is_trusted
    # The kubelet gives its own reason for ending a pod only with the final phase; but a container
    # of the user's that never ends would keep that phase from coming.
    return pod.finished or any(each.running and each.name != COLLECTOR for each in pod.containers)


def _events_have_expired(job: JobSnapshot) -> bool:
    batch_job = job.batch_job
    return batch_job is not None and job.now > (batch_job.completion_time or job.now) + _EVENT_LIFETIME


def root_cause(status: TrainingJobStatus, job: JobSnapshot, workers: Sequence[Worker]) -> Cause | None:
    """Of workers that have not succeeded. A fault of the cluster outranks the crashes that it causes."""
    return (
        _node_lost(status, job, workers)
        or _gpu_fault(status, job, workers)
        or _own_limit(workers)
        or _disrupted(status, job, workers)
        or _crashed(status, job, workers)
        or _pod_vanished(job)
    )


def node_deadlines(workers: Sequence[Worker]) -> list[float]:
    """When each of their nodes that is not ready will count as lost."""
    nodes = [w.node for w in workers if w.pod and not w.pod.finished and not w.state]
    return [node.ready_changed + _UNREADY_NODE_GRACE for node in nodes if node and not node.ready]


def _node_lost(status: TrainingJobStatus, job: JobSnapshot, workers: Sequence[Worker]) -> Ending | None:
    advancing = any(w.state and w.state.steps and w.state.quiet < _RECENT_PROGRESS for w in workers)
    has_crash = any(_crash_of(worker) for worker in workers)
    for worker in workers:
        pod, node = worker.pod, worker.node
        if _has_rebooted(worker) and status.current.start_time is not None:
            return _lost(worker, "lost its containers, as in a reboot")
        if not pod or not pod.node or pod.finished or (node and node.ready):
            continue
        if not node:
            return _lost(worker, "is gone")
        # A node whose kubelet is merely restarting, or cut off from the control plane, trains on.
        if worker.state and not pod.meta.deleted:
            continue
        answered_before = worker.should_answer and status.current.first_step_time is not None
        plainly_dead = has_crash or pod.meta.deleted or (answered_before and not advancing)
        if plainly_dead or job.now >= node.ready_changed + _UNREADY_NODE_GRACE:
            return _lost(worker, "has stopped responding")
    return None


def _lost(worker: Worker, how: str) -> Ending:
    return Ending(EndReason.NODE_LOST, f"The node of {worker} {how}", worker)


def _has_rebooted(worker: Worker) -> bool:
    pod, trainer = worker.pod, worker.container(TRAINER)
    vanished = trainer is not None and trainer.reason in ("Unknown", "ContainerStatusUnknown")
    return vanished and pod is not None and not (pod.disruption or pod.meta.deleted)


def _gpu_fault(status: TrainingJobStatus, job: JobSnapshot, workers: Sequence[Worker]) -> Ending | None:
    """One reading may be wrong, so it ends no job that may still be training."""
    for worker in workers:
        if not (gpus := gpus_of(worker, job)) or not gpus.fault:
            continue
        may_be_fine = gpus.fault_may_be_transient or _may_be_stepping(status, workers)
        if gpus.fault_persists or not may_be_fine or any(map(_crash_of, workers)):
            return Ending(EndReason.GPU_FAULT, f"A GPU of {worker} has failed: {gpus.fault}", worker)
    return None


def _may_be_stepping(status: TrainingJobStatus, workers: Sequence[Worker]) -> bool:
    if counting := [worker.state for worker in workers if worker.state and worker.state.steps]:
        return any(state.quiet < max(_RECENT_PROGRESS, 2 * state.longest_pause) for state in counting)
    return status.current.first_step_time is not None  # by its log, or by a query


def _own_limit(workers: Sequence[Worker]) -> Ending | None:
    for worker in workers:
        if worker.pod and _OWN_LIMIT.match(limit := worker.pod.disruption):
            message = f"The pod of {worker} went past a limit of its own, and was ended by {limit}"
            return Ending(EndReason.CRASHED, message, worker, charged=True, needs_new_pods=True)
    return None


def _disrupted(status: TrainingJobStatus, job: JobSnapshot, workers: Sequence[Worker]) -> Ending | None:
    batch_job, has_started = job.batch_job, status.current.start_time is not None
    had_pods, disrupted = has_started or status.current.in_place, partial(Ending, EndReason.DISRUPTED)
    if had_pods and (not batch_job or batch_job.meta.deleted):
        return disrupted("Its Job was deleted")
    if batch_job and batch_job.suspended:
        return disrupted("Its Job was suspended, as when Kueue evicts it") if had_pods else None
    for worker in workers:
        if worker.pod and worker.pod.disruption:
            return disrupted(f"The pod of {worker} was ended by {worker.pod.disruption}", worker)
    for worker in workers:
        is_complete = batch_job is not None and worker.index in batch_job.completed
        if worker.pod.meta.deleted if worker.pod else had_pods or is_complete:
            is_unsure = is_complete and _events_have_expired(job)
            doubt = ", too long ago to tell whether it had finished or was stopped" * is_unsure
            return disrupted(f"The pod of {worker} was deleted{doubt}", worker)
    for worker in workers if has_started else ():
        if worker.is_running and (notice := worker.node and notice_on(worker.node)) and notice.is_certain:
            return disrupted(f"The node of {worker} is about to be shut down ({notice.source})", worker)
    return None


def _pod_vanished(job: JobSnapshot) -> Ending | None:
    batch_job = job.batch_job
    explained = any(_crash_of(worker) for worker in job.workers)
    if batch_job and batch_job.failed and not batch_job.suspended and not explained:
        return Ending(EndReason.DISRUPTED, "One of its pods was removed before all workers ran")
    return None


def _crash_of(worker: Worker, attempt: int | None = None) -> _Crash | None:
    state, pod, trainer = worker.state, worker.pod, worker.container(TRAINER)
    if state and attempt in (None, state.attempt) and (code := state.rank_exit_code or state.exit_code):
        return _Crash(worker, code, state.exit_age, state.out_of_memory)
    if not pod or (trainer and trainer.exit_code == 0):
        return None
    failed = [each for each in pod.containers if each.exit_code and each.name != COLLECTOR]
    if trainer and trainer.exit_code:
        failed = [trainer]
    elif pod.phase != "Failed":
        return None
    container = failed[0] if failed else Container(TRAINER)
    return _Crash(worker, container.exit_code or 1, None, container.reason == "OOMKilled", container)


def _crashed(status: TrainingJobStatus, job: JobSnapshot, workers: Sequence[Worker]) -> Cause | None:
    crashes = [crash for worker in workers if (crash := _crash_of(worker, status.attempt))]
    # A rank that fails while its command goes on may be torchrun's own to restart.
    if not any(crash.container or (crash.worker.state and crash.worker.state.exit_code) for crash in crashes):
        return None
    fatal_codes = job.spec.restarts.fatal_exit_codes
    first = max(
        crashes,
        key=lambda crash: (
            crash.code in fatal_codes and crash.code not in _LOST_PEER_CODES,
            crash.out_of_memory,
            crash.code not in _LOST_PEER_CODES,
            crash.age is None,  # its container has ended, which takes longest
            crash.age or -((crash.container and crash.container.finished) or 0),
        ),
    )
    if unexplained := _unexplained(status.current, job, workers):
        return unexplained
    may_have_lost_peer = (
        first.code in _LOST_PEER_CODES and first.code not in fatal_codes and not first.out_of_memory
    )
    if may_have_lost_peer and (stall := _timed_out(status, job, crashes)):
        return stall
    worker, early = first.worker, _is_early(status, job, first)
    what = "ran out of memory" if first.out_of_memory else f"exited with {_describe_code(first.code)}"
    if first.container and first.container.name != TRAINER:
        what = f"failed: its container {first.container.name} {what}"
    if first.container and first.container.message:
        what += f": {printable(first.container.message, 300)}"
    log = _log_of_attempt(status, job, worker)
    exception = exception_in(log) if first.code == 1 else ""
    message = f"W{str(worker)[1:]} {what}" + (", before all workers ran" if early else "")
    message = f"{exception.rstrip('.')}. {message}" if exception else message
    tail = last_lines(log)
    return Ending(
        EndReason.OUT_OF_MEMORY if first.out_of_memory else EndReason.CRASHED,
        message + _single_process_advice(status, job, worker) + (tail and f". Its log ends:\n{tail}"),
        worker,
        first.code,
        charged=not early,
        early=early,
    )


def _timed_out(status: TrainingJobStatus, job: JobSnapshot, crashes: Sequence[_Crash]) -> Ending | None:
    """A rank whose collective times out is not at fault. The suspect is the one that it waited for."""
    wait, logs = status.current.wait, (_log_of_attempt(status, job, crash.worker) for crash in crashes)
    if not wait or not any(map(_COLLECTIVE_TIMEOUT.search, logs)):
        return None
    workers, length = job.workers, format_duration(job.now - wait.since)
    return Ending(
        EndReason.STALLED,
        f"After {length} without progress, the framework's own timeout ended a collective. {wait.message}",
        workers[wait.worker] if wait.worker is not None and wait.worker < len(workers) else None,
        charged=True,
        stalled_since=wait.since,
    )


def _single_process_advice(status: TrainingJobStatus, job: JobSnapshot, worker: Worker) -> str:
    placement, log = status.placement, _log_of_attempt(status, job, worker)
    is_alone = placement is not None and (placement.processes or placement.workers) == 1
    if not is_alone or job.spec.framework != "PyTorch" or "/elastic/" in log or not _DISTRIBUTED.search(log):
        return ""
    return (
        ". It failed in distributed code, though it is one process. If it was not meant to be distributed, "
        "set `framework: None`, which leaves out RANK and LOCAL_RANK"
    )


def _log_of_attempt(status: TrainingJobStatus, job: JobSnapshot, worker: Worker) -> str:
    log = job.failure_details.logs.get(worker.index, "") if job.failure_details else ""
    return log_of_attempt(log, status.attempt)


def _unexplained(current: Attempt, job: JobSnapshot, workers: Sequence[Worker]) -> UnexplainedCrash | None:
    waited = job.now - (current.crash_time or job.now)
    # A worker that has gone silent may be on a dead node, which would be the real cause.
    silent = next((worker for worker in workers if worker.should_answer and not worker.state), None)
    if silent and current.start_time is not None and (left := _NODE_TIMEOUT - waited) > 0:
        message = f"A worker has crashed, and {silent} does not answer."
        return UnexplainedCrash(f"{message} Waiting to learn whether its node is down.", min(2, left))
    # A kubelet that evicts a pod says so only when all of its containers have ended.
    is_stopping = any(worker.state and worker.state.terminating for worker in workers)
    trainers = [worker.container(TRAINER) for worker in workers if worker.pod and not worker.pod.finished]
    left = _KUBELET_TIMEOUT + job.spec.grace_seconds * is_stopping - waited
    if left > 0 and (is_stopping or any(each and each.exit_code in _STOP_CODES for each in trainers)):
        return UnexplainedCrash("A worker is being stopped. Waiting to learn why.", min(1, left))
    return None


def _is_early(status: TrainingJobStatus, job: JobSnapshot, crash: _Crash) -> bool:
    """Whether it crashed before all workers ran, which does not count toward `restarts.limit`."""
    workers = job.workers
    if not all(worker.node_name for worker in workers):
        return status.current.start_time is None
    # A program that fails at once always does so before its slowest worker starts, so only two are free.
    if len(workers) == 1 or status.learned.early_crashes >= 2 or status.current.in_place:
        return False
    youngest = min((worker.state.age for worker in workers if worker.state), default=0)
    return not all(worker.has_run for worker in workers) or (crash.age is not None and crash.age > youngest)


def _describe_code(code: int) -> str:
    killer = next((known.name for known in signal.Signals if known == code - 128), None)
    return f"code {code}" + (f" ({killer})" if killer else "")
