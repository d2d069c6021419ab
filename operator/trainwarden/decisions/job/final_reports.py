"""What workers report while and after they are stopped: the last save, the last step and the results."""

import contextlib
from collections.abc import Sequence

from trainwarden.api.updating import updated
from trainwarden.decisions.job.goodput import unsaved_seconds
from trainwarden.decisions.job.plan import Draft
from trainwarden.decisions.job.resuming import attempts_of_run
from trainwarden.decisions.job.running import progress_of
from trainwarden.decisions.job.saving import TIME_ERROR, SaveReport, checkpoint_time, note_saves
from trainwarden.protocol.layout import COLLECTOR
from trainwarden.protocol.state import WorkerState


def note_last_words(draft: Draft) -> None:
    status = draft.status
    is_finished, ended = status.completion_time is not None, attempts_of_run(status)
    attempt = status.attempt if is_finished else ended[-1].attempt if ended else None
    if attempt is None or status.current.start_time is not None:
        return
    reports = [
        each for each in _reports(draft) if each.state.attempt in (attempt, 0 if is_finished else attempt)
    ]
    if not reports:
        return
    note_saves(draft, reports, is_urgent=True)
    _note_results(draft, reports)
    if ended and ended[-1].attempt == attempt:
        last, saved = ended[-1], checkpoint_time(reports)
        if saved is not None and saved > (last.checkpoint_time or 0) + TIME_ERROR:
            last = updated(last, checkpoint_time=saved)
            last = updated(last, redone_seconds=unsaved_seconds(last))
        steps = [each.state.step for each in reports if each.state.step is not None]
        last = updated(last, step=max([*steps, last.step or 0])) if steps else last
        draft.record(history=[*status.history[:-1], last])


def _reports(draft: Draft) -> list[SaveReport]:
    """A collector that ends with its pod leaves its last state as its termination message."""
    seen = draft.seen
    reports = [
        SaveReport(worker.state, draft.now)
        for worker in seen.workers
        if worker.state and worker.state.stopped
    ]
    pods = [*(worker.pod for worker in (*seen.workers, *seen.leftovers) if worker.pod), *seen.departed]
    for collector in (each for pod in pods for each in pod.containers if each.name == COLLECTOR):
        with contextlib.suppress(ValueError):
            state = WorkerState.decode(collector.message.encode())
            reports.append(SaveReport(state, min(draft.now, collector.finished or draft.now)))
    return reports


def _note_results(draft: Draft, reports: Sequence[SaveReport]) -> None:
    known = draft.status.progress
    latest = max(each.time - each.state.quiet for each in reports)
    last = progress_of(draft, [each.state for each in reports], latest)
    if last.step is not None and (not known or last.step > (known.step or 0) or last.step == known.step):
        is_same = known is not None and known.step == last.step
        last = (
            updated(known, loss=last.loss if last.loss is not None else known.loss)
            if known and is_same
            else last
        )
        known = updated(last, metrics=known.metrics if known else None)
    numbers = next((each.state.reported for each in reports if each.state.reported), ())
    if metrics := {each.name: float(f"{each.value:.6g}") for each in numbers if each.value is not None}:
        known = updated(known or last, metrics=metrics)
    draft.record(progress=known)
