"""What workers report while and after they are stopped: the last save, the last step and the results."""

import contextlib

from trainwarden.api.job_status import Progress, TrainingJobStatus
from trainwarden.api.updating import updated
from trainwarden.decisions.job.actions import Decision
from trainwarden.decisions.job.goodput import unsaved_seconds
from trainwarden.decisions.job.progress import progress_of
from trainwarden.decisions.job.resuming import attempts_of_run
from trainwarden.decisions.job.saving import SaveReport, apply_save_reports, checkpoint_time
from trainwarden.decisions.job.signals import TIME_ERROR
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.protocol.layout import COLLECTOR
from trainwarden.protocol.state import WorkerState


def apply_final_reports(status: TrainingJobStatus, job: JobSnapshot) -> Decision:
    is_finished, ended = status.completion_time is not None, attempts_of_run(status)
    attempt = status.attempt if is_finished else ended[-1].attempt if ended else None
    if attempt is None or status.current.start_time is not None:
        return Decision(status)
    reports = [r for r in _reports(job) if r.state.attempt in (attempt, 0 if is_finished else attempt)]
    if not reports:
        return Decision(status)
    status = updated(status, progress=_with_results(status.progress, job, reports))
    if ended and ended[-1].attempt == attempt:
        last, saved = ended[-1], checkpoint_time(reports)
        if saved is not None and saved > (last.checkpoint_time or 0) + TIME_ERROR:
            last = updated(last, checkpoint_time=saved)
            last = updated(last, redone_seconds=unsaved_seconds(last))
        steps = [each.state.step for each in reports if each.state.step is not None]
        last = updated(last, step=max([*steps, last.step or 0])) if steps else last
        status = updated(status, history=[*status.history[:-1], last])
    return apply_save_reports(status, job, reports, is_urgent=True)


def _reports(job: JobSnapshot) -> list[SaveReport]:
    """A collector that ends with its pod leaves its last state as its termination message."""
    reports = [SaveReport(w.state, job.now) for w in job.workers if w.state and w.state.stopped]
    pods = [*(worker.pod for worker in (*job.workers, *job.old_workers) if worker.pod), *job.deleted_pods]
    for collector in (each for pod in pods for each in pod.containers if each.name == COLLECTOR):
        with contextlib.suppress(ValueError):
            state = WorkerState.decode(collector.message.encode())
            reports.append(SaveReport(state, min(job.now, collector.finished or job.now)))
    return reports


def _with_results(known: Progress | None, job: JobSnapshot, reports: list[SaveReport]) -> Progress | None:
    last = progress_of(job, [each.state for each in reports], max(r.time - r.state.quiet for r in reports))
    if known and last.step is not None and last.step == known.step:
        known = updated(known, loss=known.loss if last.loss is None else last.loss)
    elif last.step is not None and (not known or last.step > (known.step or 0)):
        known = updated(last, metrics=known.metrics if known else None)
    numbers = next((each.state.reported for each in reports if each.state.reported), ())
    metrics = {each.name: float(f"{each.value:.6g}") for each in numbers if each.value is not None}
    return updated(known or last, metrics=metrics) if metrics else known
