"""Finds the one root cause among all that has gone wrong with an attempt's workers."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from trainwarden.api.base import format_duration, printable
from trainwarden.api.job_status import Reason
from trainwarden.decisions.job.crash_logs import exception_in, last_lines
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.preemption import notice_on
from trainwarden.decisions.job.signals import fresh, gpus_of
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.model.cluster import Container
from trainwarden.protocol.layout import COLLECTOR, TRAINER
from trainwarden.protocol.stacks import log_of_attempt

# Kubernetes takes up to 50 s to call a node not ready; a crashed worker's launcher waits 120 s.
NODE_VERDICT_SECONDS = 75
_UNREADY_NODE_GRACE = 60
_RECENT_PROGRESS = 15
# How a rank ends when it loses a peer: an exception, NCCL's abort, or torchrun's SIGTERM.
_COLLATERAL_CODES = (1, 128 + signal.SIGABRT, 128 + signal.SIGTERM)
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
_REASON_PATIENCE = 10
_EVENT_LIFETIME = 3000  # the API server keeps them for an hour, by default


@dataclass(frozen=True, slots=True)
class Ending:
    reason: Reason
    message: str
    worker: Worker | None = None
    exit_code: int | None = None
    charged: bool = False
    early: bool = False  # a crash before all workers ran
    fatal: str = ""  # the reason for which the whole job fails
    needs_new_pods: bool = False
    stalled_since: float | None = None


@dataclass(frozen=True, slots=True)
class _Crash:
    worker: Worker
    code: int
    age: float | None
    out_of_memory: bool
    container: Container | None = None


def has_succeeded(worker: Worker, draft: Draft) -> bool:
    """Exit code 0 alone proves nothing: without the launcher, an evicted trainer may save and exit 0."""
    pod, child, inquest = worker.pod, draft.seen.child, draft.seen.inquest
    if not pod:
        gone_complete = child is not None and worker.index in child.completed
        if not gone_complete or draft.status.current.exit_code_is_trusted:
            return gone_complete
        return inquest is not None and worker.index not in inquest.stopped and not _is_past_knowing(draft)
    trainer = worker.container(TRAINER)
    if not trainer or trainer.exit_code != 0:
        return False
    if pod.disruption or pod.meta.deleted:
        return draft.status.current.exit_code_is_trusted
    # The kubelet gives its own reason for ending a pod only with the final phase; but a container
    # of the user's that never ends would keep that phase from coming.
    return pod.finished or any(each.running and each.name != COLLECTOR for each in pod.containers)


def _is_past_knowing(draft: Draft) -> bool:
    child = draft.seen.child
    return child is not None and draft.now > (child.completion_time or draft.now) + _EVENT_LIFETIME


def root_cause(draft: Draft, workers: Sequence[Worker]) -> Ending | None:
    """Of workers that have not succeeded. What befell the cluster outranks the crashes that it causes."""
    return (
        _node_lost(draft, workers)
        or _gpu_fault(draft, workers)
        or _own_limit(workers)
        or _disrupted(draft, workers)
        or _crashed(draft, workers)
        or _pod_vanished(draft)
    )


def _node_lost(draft: Draft, workers: Sequence[Worker]) -> Ending | None:
    advancing = any(w.state and w.state.steps and w.state.quiet < _RECENT_PROGRESS for w in workers)
    troubled = any(_crash_of(worker) for worker in workers)
    for worker in workers:
        pod, node = worker.pod, worker.node
        if _has_rebooted(worker) and draft.status.current.start_time is not None:
            return Ending(
                Reason.NODE_LOST, f"The node of {worker} lost its containers, as in a reboot", worker
            )
        if not pod or not pod.node or pod.finished or (node and node.ready):
            continue
        if not node:
            return Ending(Reason.NODE_LOST, f"The node of {worker} is gone", worker)
        # A node whose kubelet is merely restarting, or cut off from the control plane, trains on.
        if worker.state and not pod.meta.deleted:
            continue
        answered_before = worker.should_answer and draft.status.current.first_step_time is not None
        plainly_dead = troubled or pod.meta.deleted or (answered_before and not advancing)
        if plainly_dead or draft.is_past(node.ready_changed + _UNREADY_NODE_GRACE):
            return Ending(Reason.NODE_LOST, f"The node of {worker} has stopped responding", worker)
    return None


def _has_rebooted(worker: Worker) -> bool:
    pod, trainer = worker.pod, worker.container(TRAINER)
    vanished = trainer is not None and trainer.reason in ("Unknown", "ContainerStatusUnknown")
    return vanished and pod is not None and not (pod.disruption or pod.meta.deleted)


def _gpu_fault(draft: Draft, workers: Sequence[Worker]) -> Ending | None:
    """One reading may be wrong, so it ends no job that may still be training."""
    evidence = fresh(draft.seen.evidence, draft.now)
    for worker in workers:
        if not (gpus := gpus_of(worker, evidence)) or not gpus.fault:
            continue
        may_be_fine = gpus.fault_may_pass or _may_be_stepping(draft, workers)
        if gpus.fault_persists or not may_be_fine or any(map(_crash_of, workers)):
            return Ending(Reason.GPU_FAULT, f"A GPU of {worker} has failed: {gpus.fault}", worker)
    return None


def _may_be_stepping(draft: Draft, workers: Sequence[Worker]) -> bool:
    if counting := [worker.state for worker in workers if worker.state and worker.state.steps]:
        return any(state.quiet < max(_RECENT_PROGRESS, 2 * state.longest_pause) for state in counting)
    return draft.status.current.first_step_time is not None  # by its log, or by a query


def _own_limit(workers: Sequence[Worker]) -> Ending | None:
    for worker in workers:
        if worker.pod and _OWN_LIMIT.match(worker.pod.disruption):
            message = (
                f"The pod of {worker} went past a limit of its own, and was ended by {worker.pod.disruption}"
            )
            return Ending(Reason.CRASHED, message, worker, charged=True, needs_new_pods=True)
    return None


def _disrupted(draft: Draft, workers: Sequence[Worker]) -> Ending | None:
    child, current = draft.seen.child, draft.status.current
    had_pods = current.start_time is not None or current.in_place
    if had_pods and (not child or child.meta.deleted):
        return Ending(Reason.DISRUPTED, "Its Job was deleted")
    if child and child.suspended:
        return (
            Ending(Reason.DISRUPTED, "Its Job was suspended, as when Kueue evicts it") if had_pods else None
        )
    for worker in workers:
        if worker.pod and worker.pod.disruption:
            return Ending(
                Reason.DISRUPTED, f"The pod of {worker} was ended by {worker.pod.disruption}", worker
            )
    for worker in workers:
        gone = had_pods or (child is not None and worker.index in child.completed)
        if worker.pod.meta.deleted if worker.pod else gone:
            is_unsure = child is not None and worker.index in child.completed and _is_past_knowing(draft)
            doubt = ", too long ago to tell whether it had finished or was stopped" * is_unsure
            return Ending(Reason.DISRUPTED, f"The pod of {worker} was deleted{doubt}", worker)
    for worker in workers if current.start_time is not None else ():
        if worker.is_running and (notice := worker.node and notice_on(worker.node)) and notice.is_certain:
            return Ending(
                Reason.DISRUPTED, f"The node of {worker} is about to be shut down ({notice.sign})", worker
            )
    return None


def _pod_vanished(draft: Draft) -> Ending | None:
    child = draft.seen.child
    explained = any(_crash_of(worker) for worker in draft.seen.workers)
    if child and child.failed and not child.suspended and not explained:
        return Ending(Reason.DISRUPTED, "One of its pods was removed before all workers ran")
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


def _crashed(draft: Draft, workers: Sequence[Worker]) -> Ending | None:
    crashes = [crash for worker in workers if (crash := _crash_of(worker, draft.status.attempt))]
    # A rank that fails while its command goes on may be torchrun's own to restart.
    if not any(crash.container or (crash.worker.state and crash.worker.state.exit_code) for crash in crashes):
        return None
    fatal_codes = draft.spec.restarts.fatal_exit_codes
    first = max(
        crashes,
        key=lambda crash: (
            crash.code in fatal_codes and crash.code not in _COLLATERAL_CODES,
            crash.out_of_memory,
            crash.code not in _COLLATERAL_CODES,
            crash.age is None,  # its container has ended, which takes longest
            crash.age or -((crash.container and crash.container.finished) or 0),
        ),
    )
    if _awaits_node_verdict(draft, workers) or _awaits_kubelets_reason(draft, workers):
        return None
    if first.code not in fatal_codes and (stall := _gave_up_waiting(draft, first, crashes)):
        return stall
    worker, early = first.worker, _is_early(draft, first)
    what = "ran out of memory" if first.out_of_memory else f"exited with {_describe_code(first.code)}"
    if first.container and first.container.name != TRAINER:
        what = f"failed: its container {first.container.name} {what}"
    if first.container and first.container.message:
        what += f": {printable(first.container.message, 300)}"
    log = _log_of_attempt(draft, worker)
    exception = exception_in(log) if first.code == 1 else ""
    message = f"W{str(worker)[1:]} {what}" + (", before all workers ran" if early else "")
    message = f"{exception.rstrip('.')}. {message}" if exception else message
    tail = last_lines(log)
    return Ending(
        Reason.OUT_OF_MEMORY if first.out_of_memory else Reason.CRASHED,
        message + _single_process_advice(draft, worker) + (tail and f". Its log ends:\n{tail}"),
        worker,
        first.code,
        charged=not early,
        early=early,
        fatal="FatalExitCode" if first.code in fatal_codes else "",
    )


def _gave_up_waiting(draft: Draft, first: _Crash, crashes: Sequence[_Crash]) -> Ending | None:
    """A rank whose collective times out is the victim. The suspect is the one that it was waiting for."""
    wait = draft.status.current.wait
    if not wait or first.code not in _COLLATERAL_CODES or first.out_of_memory:
        return None
    if not any(_COLLECTIVE_TIMEOUT.search(_log_of_attempt(draft, crash.worker)) for crash in crashes):
        return None
    workers, length = draft.seen.workers, format_duration(draft.now - wait.since)
    return Ending(
        Reason.STALLED,
        f"After {length} without progress, the framework's own timeout ended a collective. {wait.message}",
        workers[wait.worker] if wait.worker is not None and wait.worker < len(workers) else None,
        charged=True,
        fatal="Stalled" if draft.spec.stall.action == "Fail" else "",
        stalled_since=wait.since,
    )


def _single_process_advice(draft: Draft, worker: Worker) -> str:
    placement, log = draft.status.placement, _log_of_attempt(draft, worker)
    is_alone = placement is not None and (placement.processes or placement.workers) == 1
    if (
        not is_alone
        or draft.spec.framework != "PyTorch"
        or "/elastic/" in log
        or not _DISTRIBUTED.search(log)
    ):
        return ""
    return (
        ". It failed in distributed code, though it is one process. If it was not meant to be distributed, "
        "set `framework: None`, which leaves out RANK and LOCAL_RANK"
    )


def _log_of_attempt(draft: Draft, worker: Worker) -> str:
    log = draft.seen.inquest.logs.get(worker.index, "") if draft.seen.inquest else ""
    return log_of_attempt(log, draft.status.attempt)


def _awaits_kubelets_reason(draft: Draft, workers: Sequence[Worker]) -> bool:
    """A kubelet that evicts a pod says so only when all of its containers have ended."""
    is_stopping = any(worker.state and worker.state.terminating for worker in workers)
    trainers = [worker.container(TRAINER) for worker in workers if worker.pod and not worker.pod.finished]
    if not is_stopping and not any(each and each.exit_code in _STOP_CODES for each in trainers):
        return False
    since = draft.status.current.crash_time or draft.now
    if draft.is_past(since + _REASON_PATIENCE + draft.spec.grace_seconds * is_stopping):
        return False
    draft.record_attempt(crash_time=since)
    draft.wake_in(1)
    draft.find("Progressing", False, "WorkerCrashed", "A worker is being stopped. Waiting to learn why.")
    return True


def _awaits_node_verdict(draft: Draft, workers: Sequence[Worker]) -> bool:
    """A worker that has gone silent may be on a dead node, which would be the real cause."""
    silent = next((worker for worker in workers if worker.should_answer and not worker.state), None)
    if not silent or draft.status.current.start_time is None:
        return False
    since = draft.status.current.crash_time or draft.now
    if draft.is_past(since + NODE_VERDICT_SECONDS):
        return False
    draft.record_attempt(crash_time=since)
    draft.wake_in(2)
    message = (
        f"A worker has crashed, and {silent} does not answer. Waiting to learn whether its node is down."
    )
    draft.find("Progressing", False, "WorkerCrashed", message)
    return True


def _is_early(draft: Draft, crash: _Crash) -> bool:
    workers = draft.seen.workers
    if not all(worker.node_name for worker in workers if worker.pod) or not all(w.pod for w in workers):
        return draft.status.current.start_time is None
    # A program that fails at once always beats the slower of its workers; that must not go on for ever.
    if len(workers) == 1 or draft.status.learned.early_crashes >= 2 or draft.status.current.in_place:
        return False
    youngest = min((worker.state.age for worker in workers if worker.state), default=0)
    return not all(worker.has_run for worker in workers) or (crash.age is not None and crash.age > youngest)


def _describe_code(code: int) -> str:
    killer = next((known.name for known in signal.Signals if known == code - 128), None)
    return f"code {code}" + (f" ({killer})" if killer else "")
