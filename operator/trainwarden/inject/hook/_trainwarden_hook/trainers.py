"""Takes the step, total, loss and results from Hugging Face Trainer, Lightning and Keras."""

from __future__ import annotations

from time import monotonic

from . import counting, notes, private, stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A version that lays its numbers out in another way, or a loss that is not one number on this host.
_UNREADABLE = (AttributeError, KeyError, TypeError, ValueError, RuntimeError)

_TIMINGS = ("_runtime", "_per_second", "_flos", "_preparation_time")

_next_loss = 0.0
_epoch = 0


def attach_transformers(module: Any) -> None:
    for event in ("on_train_begin", "on_step_end", "on_log"):
        counting.call_after(module.CallbackHandler, event, _read_trainer, _UNREADABLE)


def attach_lightning(module: Any) -> None:
    if hasattr(module, private.CALL_CALLBACKS):
        counting.call_after(module, private.CALL_CALLBACKS, _read_lightning, _UNREADABLE)


def attach_keras(keras: Any) -> None:
    callbacks = keras.callbacks.CallbackList
    counting.call_after(callbacks, "on_epoch_begin", _note_epoch)
    counting.call_after(callbacks, "on_epoch_end", lambda _, __, logs=None: _note_results(logs), _UNREADABLE)
    counting.call_after(callbacks, "on_train_batch_end", _count_keras_step, _UNREADABLE)
    for name in ("on_test_batch_end", "on_predict_batch_end"):
        counting.call_after(callbacks, name, lambda *_, **__: counting.count_progress())
    stats.values[stats.IS_ATTACHED] = 1


def _read_trainer(
    _: object, args: object, state: Any, control: object, logs: Any = None, **__: object
) -> None:
    counting.has_own_loss = True
    counting.note_step(state.global_step, state.max_steps)
    if logs and "loss" in logs:
        counting.note_loss(float(logs["loss"]))
    elif logs:  # of an evaluation, or of the whole training
        _note_results({name: value for name, value in logs.items() if not name.endswith(_TIMINGS)})


def _note_results(values: Any) -> None:
    if stats.values[stats.RANK] <= 0:
        numbers = {str(name): value for name, value in values.items() if getattr(value, "ndim", 0) == 0}
        notes.metrics({name: float(value) for name, value in numbers.items() if hasattr(value, "__float__")})


def _read_lightning(trainer: Any, event: str, outputs: Any = None, *_: object, **__: object) -> None:
    if event == "on_train_start":
        counting.has_own_loss = trainer.lightning_module.automatic_optimization
        # With manual optimization, `global_step` counts the steps of every optimizer.
        counting.note_step(trainer.global_step, trainer.estimated_stepping_batches * counting.has_own_loss)
    elif event in ("on_validation_end", "on_test_end", "on_train_end") and not trainer.sanity_checking:
        _note_results(private.find(trainer, private.CALLBACK_METRICS) or {})
    elif event == "on_train_batch_end":
        counting.note_step(trainer.global_step, stats.values[stats.TOTAL_STEPS])
        if counting.has_own_loss and _is_loss_due():
            # Lightning has divided what `training_step` returned.
            counting.note_loss(float(outputs["loss"]) * trainer.accumulate_grad_batches)


def _is_loss_due() -> bool:
    global _next_loss
    is_due = monotonic() >= _next_loss
    if is_due:
        _next_loss = monotonic() + counting.READING_SECONDS
    return is_due


def _note_epoch(_: object, epoch: int = 0, *__: object, **___: object) -> None:
    global _epoch
    _epoch = epoch


def _count_keras_step(callbacks: Any, batch: Any = None, logs: Any = None) -> None:
    counting.has_own_loss = True
    counting.count_step()
    plan = getattr(callbacks, "params", None) or {}
    if plan.get("steps"):
        counting.note_step(_epoch * plan["steps"] + int(batch) + 1, plan["steps"] * (plan.get("epochs") or 0))
    if not _is_loss_due():
        return
    if strategy := private.find(callbacks, "model.distribute_strategy"):
        counting.note_world(private.find(strategy, private.WORKER_COUNT) or 1)
    if isinstance(logs, dict) and "loss" in logs:
        counting.note_loss(float(logs["loss"]))
    counting.note_learning_rate(float(callbacks.model.optimizer.learning_rate))
