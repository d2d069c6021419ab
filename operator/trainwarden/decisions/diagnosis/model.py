"""Causes in the model. The hook reads it every 10 s, so each rule needs several readings in a row."""

from collections.abc import Callable, Sequence

from trainwarden.api.base import format_duration
from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.causes import MeasuredWorker, ProbableCause
from trainwarden.protocol.measurements import Measurements

# Three readings, since mixed precision overflows now and then, and a warm-up starts at a rate of zero.
_SUSTAINED_SECONDS = 15
_SAME_LOSS_SECONDS = 40

_DIVERGED_ADVICE = "Resume from an earlier checkpoint with a lower learning rate or clipping. Check the data."


def find_divergence(workers: Sequence[MeasuredWorker]) -> ProbableCause | None:
    if found := _longest(workers, lambda measured: measured.non_finite_for, _SUSTAINED_SECONDS):
        worker, blamed, lasted = found
        what = "loss" if worker.measured.loss is None else "gradient norm"
        if worker.measured.loss is None and worker.measured.gradient_norm is None:
            what = "loss or gradient norm"
        message = f"The {what} has been NaN or infinite for {lasted}, at step {worker.state.step or 0}."
        return ProbableCause(Cause.MODEL_DIVERGED, f"{message} {_DIVERGED_ADVICE}", blamed)
    if found := _longest(workers, lambda measured: measured.exploded_for, _SUSTAINED_SECONDS):
        worker, blamed, lasted = found
        first, latest = _number(worker.measured.first_loss), _number(worker.measured.loss)
        message = f"The loss has gone from {first} to {latest}, and has been that high for {lasted}."
        return ProbableCause(Cause.MODEL_DIVERGED, f"{message} {_DIVERGED_ADVICE}", blamed)
    return None


def find_plateau(workers: Sequence[MeasuredWorker]) -> ProbableCause | None:
    """A loss that is only roughly flat does not count: over minutes, a healthy large model's is too."""
    if found := _longest(workers, lambda measured: measured.no_updates_for, _SUSTAINED_SECONDS):
        worker, blamed, lasted = found
        message = (
            f"The learning rate has been {_number(worker.measured.learning_rate)} for {lasted}, so the "
            "steps change nothing. Check its value, and the number of steps in its schedule."
        )
        return ProbableCause(Cause.MODEL_PLATEAU, message, blamed)
    # In a pipeline, all stages but the last may report a constant.
    with_loss = [worker for worker in workers if worker.measured.loss is not None]
    if with_loss and all(worker.measured.same_loss_for >= _SAME_LOSS_SECONDS for worker in with_loss):
        measured = with_loss[0].measured
        loss, lasted = _number(measured.loss), format_duration(measured.same_loss_for)
        message = (
            f"The loss has been exactly {loss} for {lasted}. Check that gradients reach the weights and "
            "that the batches differ, or stop the job if it is done."
        )
        return ProbableCause(Cause.MODEL_PLATEAU, message)
    return None


def _longest(
    workers: Sequence[MeasuredWorker], seconds: Callable[[Measurements], float], minimum: float
) -> tuple[MeasuredWorker, int | None, str] | None:
    """The worker that has had a symptom longest, its index if no other has the symptom, and the duration."""
    affected = [worker for worker in workers if seconds(worker.measured)]
    worker = max(affected, key=lambda worker: seconds(worker.measured), default=None)
    if not worker or seconds(worker.measured) < minimum:
        return None
    stands_out = len(affected) == 1 < len(workers)
    return worker, worker.index if stands_out else None, format_duration(seconds(worker.measured))


def _number(value: float | None) -> str:
    return "NaN" if value is None else f"{value:.4g}"
