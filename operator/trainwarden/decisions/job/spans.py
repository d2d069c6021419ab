"""The parts of a run that end with one change of status, for its trace."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from trainwarden.api.job_reasons import BACK_TO_QUEUE, EndReason, JobCondition, JobReason
from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.decisions.job.goodput import newly_ended
from trainwarden.model.trace import TraceSummary

RUN = "run"


@dataclass(frozen=True, slots=True)
class Span:
    key: str  # unique within the run, so that the same span always gets the same ID
    name: str
    start: float
    end: float
    parent: str | None = RUN
    failure: str = ""
    attributes: Mapping[str, str | int | None] = field(default_factory=dict)


def ended_spans(before: TrainingJobStatus, after: TrainingJobStatus | None, now: float) -> Iterator[Span]:
    """Of the run that `before` is about. `after` is None if the job has been deleted."""
    if before.submit_time is None or before.completion_time is not None:
        return
    if after and after.submit_time != before.submit_time:
        after = None
    over = after is None or after.completion_time is not None
    ended = newly_ended(before, after) if after else None
    attempt, started = f"attempt {before.attempt}", before.current.start_time
    if started is None and (over or ended or (after and after.current.start_time is not None)):
        yield _wait(before, before.submit_time, now)
    if ended or (over and started is not None):
        details = ended.to_json() if ended else {}
        attributes = {name: details.get(name) for name in ("reason", "worker", "node", "step", "exitCode")}
        # Only the reason: the message may hold lines of the job's log.
        failure = ended.reason if ended else ""
        yield Span(
            attempt, "attempt", started or now, now, RUN, failure, {"attempt": before.attempt, **attributes}
        )
    stalled = ended.last_progress_time if ended and ended.reason is EndReason.STALLED else None
    if not (after and after.current.stall_time):
        stalled = stalled or before.current.stall_time
    if stalled:
        yield Span(f"stall {stalled:.0f}", "stall", stalled, now, attempt, JobReason.STALLED)
    if over:
        failed = (after.reason or JobReason.FAILED) if after and after.holds(JobCondition.FAILED) else ""
        attributes = {"outcome": after.phase if after else "Abandoned"}
        yield Span(RUN, RUN, before.submit_time, now, None, failed, attributes)


def trace_span(status: TrainingJobStatus, before: str | None, after: str | None) -> Span | None:
    """For a new summary of `kubectl trainwarden trace`. It is a tenant's, so it may be anything."""
    if not after or after == before or status.submit_time is None:
        return None
    try:
        summary = TraceSummary.model_validate_json(after)
    except ValueError:
        return None
    if summary.end < status.submit_time:  # of an earlier run, and applied again with a saved manifest
        return None
    attributes: dict[str, str | int | None] = {
        "cause": summary.cause.value,
        "percent": summary.percent,
        "worker": summary.worker,
        **{f"percent_by_cause.{cause}": percent for cause, percent in summary.percent_by_cause.items()},
    }
    parent = RUN if status.current.start_time is None else f"attempt {status.attempt}"
    start = summary.end - summary.seconds
    return Span(f"trace {summary.end}", "trace", start, summary.end, parent, attributes=attributes)


def _wait(status: TrainingJobStatus, submitted: float, now: float) -> Span:
    last = status.history[-1] if status.history else None
    if not last or last.end_time < submitted or status.start_time is None:
        return Span(f"wait {status.attempt}", "queued", max(submitted, last.end_time if last else 0), now)
    name = "queued" if last.reason in BACK_TO_QUEUE else "restart"
    return Span(f"wait {status.attempt}", name, last.end_time, now, attributes={"reason": last.reason})
