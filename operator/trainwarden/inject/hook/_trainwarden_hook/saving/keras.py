"""Saves and resumes Keras 3's `Model.fit`: the weights, the optimizer, the epoch and the history."""

from __future__ import annotations

import os
from inspect import signature

from .. import private
from ..counting import wrap
from . import guard, index, saver, script_saves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from .index import Entry

_LOADERS = ("load_weights",)
# Of ModelCheckpoint, EarlyStopping and ReduceLROnPlateau.
_CALLBACK_STATE = ("best", "wait", "cooldown_counter")


class _Fit:
    def __init__(self, model: Any, saving: saver.Saver, resumed: Entry | None) -> None:
        self.model, self.saver, self.resumed = model, saving, resumed
        self.epoch = 0


_fit_in_progress: _Fit | None = None
_has_loaded_own = False  # weights that this run has written


def attach(keras: Any) -> None:
    if int(keras.__version__.partition(".")[0]) < 3:
        return
    callbacks = keras.callbacks.CallbackList
    wrap(keras.Model, "fit", _fit)
    wrap(keras.Model, "load_weights", _load_weights)
    wrap(callbacks, "on_train_begin", _on_train_begin)
    wrap(callbacks, "on_epoch_begin", _on_epoch_begin)
    wrap(callbacks, "on_train_batch_end", _on_batch_end)
    wrap(callbacks, "on_epoch_end", _on_epoch_end)
    wrap(callbacks, "on_train_end", _on_train_end)


def _fit(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    global _fit_in_progress
    call = (
        None
        if _fit_in_progress
        else script_saves.call_safely(lambda: signature(original).bind(model, *args, **kwargs))
    )
    saving = call and script_saves.call_safely(_begin, model, call.arguments)
    if not call or not saving:
        return original(model, *args, **kwargs)
    entry = saving.resume()
    if entry:
        epochs = call.arguments.get("epochs", 1)
        call.arguments["initial_epoch"] = epochs if saving.has_resumed_at_end else entry.details["epoch"]
    _fit_in_progress = _Fit(model, saving, entry)
    try:
        result = original(*call.args, **call.kwargs)
    except BaseException as error:
        saving.close(error, _LOADERS)
        raise
    finally:
        _fit_in_progress = None
    saving.finish()
    return result


def _begin(model: Any, given: dict[str, Any]) -> saver.Saver | None:
    callbacks = given.get("callbacks") or []
    names = [type(each).__name__ for each in getattr(callbacks, "callbacks", callbacks)]
    if "BackupAndRestore" in names or _has_loaded_own or guard.resumed_step() is not None:
        return None  # the script resumes by itself
    if index.number_in("TRAINWARDEN_WORKERS") > 1 or index.number_in("WORLD_SIZE") > 1:
        saver.report_unsupported("Keras on several workers")
        return None
    setup = [
        type(model).__name__,
        [tuple(weight.shape) for weight in model.trainable_weights],
        type(getattr(model, "optimizer", None)).__name__,
        getattr(given.get("x"), "shape", None),
        [given.get(name) for name in ("epochs", "initial_epoch", "batch_size", "steps_per_epoch")],
    ]
    return saver.begin(setup, "", 0, 1)


def _load_weights(original: Any, model: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
    global _has_loaded_own
    result = original(model, filepath, *args, **kwargs)
    path, submitted = os.path.realpath(filepath), os.path.basename(index.FOLDER).partition("-")[0]
    if index.IS_RESTART and not _fit_in_progress and index.is_on_volume(path) and os.path.exists(path):
        _has_loaded_own = _has_loaded_own or os.path.getmtime(path) >= int(submitted or 0)
    return result


def _fit_of(callbacks: Any) -> _Fit | None:
    fit = _fit_in_progress
    return fit if fit and private.find(callbacks, private.CALLBACKS_MODEL) is fit.model else None


def _on_train_begin(original: Any, callbacks: Any, *args: Any, **kwargs: Any) -> Any:
    """The model has been built by now, and the callbacks reset themselves here."""
    fit = _fit_of(callbacks)
    if fit and fit.resumed:
        if not fit.model.optimizer.built:
            fit.model.optimizer.build(fit.model.trainable_variables)
        fit.model.load_weights(fit.resumed.path)
    result = original(callbacks, *args, **kwargs)
    states = fit.resumed.details["callbacks"] if fit and fit.resumed else ()
    for callback, state in zip(callbacks.callbacks, states):
        vars(callback).update(state)
    return result


def _on_epoch_begin(original: Any, callbacks: Any, epoch: int, *args: Any, **kwargs: Any) -> Any:
    if fit := _fit_of(callbacks):
        fit.epoch = epoch
    return original(callbacks, epoch, *args, **kwargs)


def _on_batch_end(original: Any, callbacks: Any, batch: int, *args: Any, **kwargs: Any) -> Any:
    result = original(callbacks, batch, *args, **kwargs)
    fit = _fit_of(callbacks)
    if fit and batch + 1 != callbacks.params.get("steps"):  # or else the epoch is about to be done
        _offer_save(fit.saver.at_step, fit, callbacks, fit.epoch, batch + 1)
    return result


def _on_epoch_end(original: Any, callbacks: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(callbacks, *args, **kwargs)
    if fit := _fit_of(callbacks):
        _offer_save(fit.saver.at_step, fit, callbacks, fit.epoch + 1, 0)
    return result


def _on_train_end(original: Any, callbacks: Any, *args: Any, **kwargs: Any) -> Any:
    """EarlyStopping puts the best weights back here."""
    result = original(callbacks, *args, **kwargs)
    if fit := _fit_of(callbacks):
        _offer_save(fit.saver.at_end, fit, callbacks, fit.epoch + 1, 0)
    return result


def _offer_save(save: Callable[..., None], fit: _Fit, callbacks: Any, epochs_done: int, batches: int) -> None:
    steps = callbacks.params.get("steps")
    step = epochs_done * steps + batches if steps else int(fit.model.optimizer.iterations)

    def write(folder: str) -> str:
        getattr(fit.model, "jax_state_sync", lambda: None)()
        fit.model.save_weights(path := f"{folder}/step-{step}.weights.h5")
        return path

    def details() -> dict[str, Any]:
        return {"epoch": epochs_done, "callbacks": [_state_of(each) for each in callbacks.callbacks]}

    save(step, write, details=details)


def _state_of(callback: Any) -> dict[str, Any]:
    if type(callback).__name__ == "History":
        curves = {
            name: list(values)
            for name, values in callback.history.items()
            if all(isinstance(each, (int, float)) for each in values)
        }
        return {"epoch": list(callback.epoch), "history": curves}
    values = {name: vars(callback).get(name) for name in _CALLBACK_STATE}
    numbers = {name: value for name, value in values.items() if getattr(value, "size", 1) == 1}
    return {
        name: value if type(value) is int else float(value)
        for name, value in numbers.items()
        if hasattr(value, "__float__")
    }
