"""Names and bounds the wait for a worker whose init container does not finish."""

from trainwarden.api.base import format_duration
from trainwarden.api.job_status import Reason
from trainwarden.decisions.job.causes import Ending
from trainwarden.decisions.job.endings import end_attempt
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.stall import startup_limit
from trainwarden.protocol.layout import COLLECTOR, IMAGE_READER


def follow_init_containers(draft: Draft) -> bool:
    """Whether one of the user's is running."""
    waiting = (
        (worker, worker.pod.initializing)
        for worker in draft.seen.workers
        if worker.pod and worker.pod.initializing not in ("", COLLECTOR, IMAGE_READER)
    )
    worker, container = next(waiting, (None, ""))
    if not worker or not worker.pod:
        return False
    since = draft.status.current.init_time or draft.now
    draft.record_attempt(init_time=since)
    subject = f"Init container {container} of {worker} has not finished"
    advice = f"See `kubectl logs {worker.pod.meta.name} -c {container}`."
    bound = startup_limit(draft.spec.stall, draft.status.learned.init_seconds)
    if not bound or not draft.is_past(since + bound.seconds):
        limit = (
            f"It has {format_duration(bound.seconds)}."
            if bound
            else "Set stall.startupTimeout to bound this."
        )
        draft.find("Progressing", None, "Initializing", f"{subject}. {limit} {advice}")
        return True
    message, action = (
        f"{subject} in {format_duration(bound.seconds)} ({bound.source}).",
        draft.spec.stall.action,
    )
    if action == "Alert":
        draft.find("Progressing", False, "Stalled", f"{message} {advice}", warn=True)
    else:
        fatal = "Stalled" if action == "Fail" else ""
        end_attempt(
            draft, Ending(Reason.STALLED, message, worker, charged=True, fatal=fatal, needs_new_pods=True)
        )
    return True
