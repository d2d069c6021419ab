"""Causes in the model. The hook reads it every 10 s, so each rule asks for several readings in a row."""

from collections.abc import Callable, Sequence

from trainwarden.api.base import format_duration
from trainwarden.api.diagnosis import Cause
from trainwarden.decisions.diagnosis.clues import Clue, Witness
from trainwarden.protocol.measurements import Measurements

# Three readings. Mixed precision overflows once in a while, and a warm-up starts at a rate of zero.
_SUSTAINED = 15
_UNCHANGED = 40

_AFTER_DIVERGENCE = "Go back to an earlier checkpoint, lower the learning rate or clip, and check the data."


def find_divergence(witnesses: Sequence[Witness]) -> Clue | None:
    if found := _longest(witnesses, lambda measured: measured.non_finite_for, _SUSTAINED):
        witness, worker, lasted = found
        what = "loss" if witness.measured.loss is None else "gradient norm"
        if witness.measured.loss is None and witness.measured.gradient_norm is None:
            what = "loss or gradient norm"
        message = f"The {what} has been NaN or infinite for {lasted}, at step {witness.state.step or 0}."
        return Clue(Cause.MODEL_DIVERGED, f"{message} {_AFTER_DIVERGENCE}", worker)
    if found := _longest(witnesses, lambda measured: measured.exploded_for, _SUSTAINED):
        witness, worker, lasted = found
        first, latest = _number(witness.measured.first_loss), _number(witness.measured.loss)
        message = f"The loss has gone from {first} to {latest}, and has been that high for {lasted}."
        return Clue(Cause.MODEL_DIVERGED, f"{message} {_AFTER_DIVERGENCE}", worker)
    return None


def find_plateau(witnesses: Sequence[Witness]) -> Clue | None:
    """A loss that is merely flat is no clue: over minutes, that of a healthy large model is too."""
    if found := _longest(witnesses, lambda measured: measured.no_updates_for, _SUSTAINED):
        witness, worker, lasted = found
        message = (
            f"The learning rate has been {_number(witness.measured.learning_rate)} for {lasted}, so the "
            "steps change nothing. Check it, and the number of steps that its schedule was made for."
        )
        return Clue(Cause.MODEL_PLATEAU, message, worker)
    # In a pipeline, all stages but the last may report a constant.
    with_loss = [witness for witness in witnesses if witness.measured.loss is not None]
    if with_loss and all(witness.measured.same_loss_for >= _UNCHANGED for witness in with_loss):
        measured = with_loss[0].measured
        loss, lasted = _number(measured.loss), format_duration(measured.same_loss_for)
        message = (
            f"The loss has been exactly {loss} for {lasted}. Check that gradients reach the weights and "
            "that the batches differ, or stop the job if it is done."
        )
        return Clue(Cause.MODEL_PLATEAU, message)
    return None


def _longest(
    witnesses: Sequence[Witness], seconds: Callable[[Measurements], float], least: float
) -> tuple[Witness, int | None, str] | None:
    """Who has shown it for longest; its index, if no other worker shows any of it; and for how long."""
    showing = [witness for witness in witnesses if seconds(witness.measured)]
    witness = max(showing, key=lambda witness: seconds(witness.measured), default=None)
    if not witness or seconds(witness.measured) < least:
        return None
    stands_out = len(showing) == 1 < len(witnesses)
    return witness, witness.index if stands_out else None, format_duration(seconds(witness.measured))


def _number(value: float | None) -> str:
    return "NaN" if value is None else f"{value:.4g}"
