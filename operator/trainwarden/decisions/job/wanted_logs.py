"""Whose logs can explain why an attempt is ending, the most telling first."""

from trainwarden.decisions.job.causes import Ending, root_cause
from trainwarden.decisions.job.snapshot import JobSnapshot, Worker
from trainwarden.protocol.waits import WaitKind

LOGS_ALWAYS_READ = 64


def wanted_logs(job: JobSnapshot) -> list[Worker]:
    """A restart does not wait for a thousand logs, so the order decides which are read."""
    status = job.resource.status
    current = status.current
    cause = root_cause(status, job, [w for w in job.workers if w.index not in current.succeeded_workers])
    at_fault = cause.worker.index if isinstance(cause, Ending) and cause.worker else None
    waited_for = current.wait.worker if current.wait else None

    def rank(worker: Worker) -> tuple[bool, ...]:
        waits = worker.state.waits if worker.state else ()
        only_waits_for_peers = all(wait.kind == WaitKind.PEERS for wait in waits)
        return worker.index != at_fault, worker.index != waited_for, only_waits_for_peers

    is_stalled = current.dump_time is not None
    readable = (worker for worker in job.workers if worker.has_run and worker.has_ready_node)
    return sorted((worker for worker in readable if is_stalled or _has_failed(worker)), key=rank)


def has_failed_worker(job: JobSnapshot) -> bool:
    succeeded = job.resource.status.current.succeeded_workers
    return any(_has_failed(worker) for worker in job.workers if worker.index not in succeeded)


def _has_failed(worker: Worker) -> bool:
    return not worker.is_running or bool(
        worker.state and (worker.state.exit_code or worker.state.rank_exit_code)
    )
