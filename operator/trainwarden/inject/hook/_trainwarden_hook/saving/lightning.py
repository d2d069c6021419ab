"""Saves and resumes Lightning's Trainer through its own checkpoints."""

from __future__ import annotations

import os
import re
import signal
import sys
from time import monotonic, sleep

from .. import private
from ..counting import wrap
from . import index, saver, script_saves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LOADERS = ("resume_start", "restore_", "load_checkpoint")
_UNSHARDED = ("SingleDeviceStrategy", "DDPStrategy")

_fitting: tuple[Any, saver.Saver] | None = None


def attach(module: Any) -> None:
    """`module` is trainer.trainer, under either of the package's names."""
    plugins = sys.modules.get(module.__name__.replace("trainer.trainer", "plugins"))
    wrappers = (
        (module.Trainer, private.RUN, _run),
        (module.Trainer, "save_checkpoint", _save_checkpoint),
        (private.find(module, private.CHECKPOINT_CONNECTOR), private.RESTORE, _restore),
        (private.find(module, "call"), private.CALL_CALLBACKS, _after_callbacks),
        (private.find(plugins, "TorchCheckpointIO"), "save_checkpoint", _write_file),
    )
    if not all(hasattr(owner, name) for owner, name, _ in wrappers):
        wrap(module.Trainer, "fit", _fit_unsupported)
        return
    for owner, name, wrapper in wrappers:
        wrap(owner, name, wrapper)


def _saver_of(trainer: Any) -> saver.Saver | None:
    return _fitting[1] if _fitting and _fitting[0] is trainer else None


def _fit_unsupported(original: Any, *args: Any, **kwargs: Any) -> Any:
    saver.report_unsupported("This version of Lightning")
    return original(*args, **kwargs)


def _run(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    global _fitting
    if _fitting:  # a callback that tests while it fits
        return original(trainer, *args, **kwargs)
    try:
        result = original(trainer, *args, **kwargs)
        if saving := _saver_of(trainer):
            saving.finish()
        return result
    except BaseException as error:
        if saving := _saver_of(trainer):
            saving.close(error, _LOADERS)
        raise
    finally:
        _fitting = None


def _restore(original: Any, connector: Any, path: Any = None, *args: Any, **kwargs: Any) -> Any:
    """By now the process group and the model exist."""
    global _fitting
    trainer = connector.trainer
    is_tuning = any(type(each).__name__.endswith("Finder") for each in trainer.callbacks)
    if _fitting or trainer.state.fn != "fit" or trainer.fast_dev_run or is_tuning or trainer.global_step:
        return original(connector, path, *args, **kwargs)
    if not (saving := script_saves.call_safely(_begin, trainer)):
        return original(connector, path, *args, **kwargs)
    _fitting = trainer, saving
    # "last" is the newest of ModelCheckpoint's, which knows nothing of ours.
    wants_newest = not path or (os.path.basename(path).startswith("last") and saving.has_written(path))
    if not (entry := saving.resume(None if wants_newest else str(path))):
        return original(connector, path, *args, **kwargs)
    trainer.should_stop = saving.has_resumed_at_end
    # This run wrote it, and its hyperparameters may be any objects.
    trusted = {"weights_only": False} if "weights_only" in original.__code__.co_varnames else {}
    return original(connector, entry.path, **trusted)


def _begin(trainer: Any) -> saver.Saver | None:
    if None in [private.find(trainer, path) for path in (private.SHOULD_ACCUMULATE, private.SIGNAL_HANDLERS)]:
        saver.report_unsupported("This version of Lightning")
        return None
    model = trainer.lightning_module
    settings = {
        name: value for name, value in dict(model.hparams).items() if type(value) in (int, float, str, bool)
    }
    folder = getattr(trainer.checkpoint_callback, "dirpath", None) or ""
    setup = [
        type(model).__name__,
        script_saves.call_safely(lambda: sum(weight.numel() for weight in model.parameters())),
        sorted(settings.items()),
        [trainer.max_epochs, trainer.max_steps, trainer.accumulate_grad_batches, trainer.world_size],
        # A logger makes a new folder for each start.
        re.sub(r"version_\d+|/\w{8}/checkpoints$|/\w{32}/checkpoints$", "", str(folder)),
    ]
    return saver.begin(setup, str(folder), trainer.global_rank, trainer.world_size)


def _after_callbacks(original: Any, trainer: Any, event: str, *args: Any, **kwargs: Any) -> Any:
    result = original(trainer, event, *args, **kwargs)
    if not (saving := _saver_of(trainer)):
        return result
    if event == "on_train_batch_end" and not private.find(trainer, private.SHOULD_ACCUMULATE)():
        saving.at_step(trainer.global_step, lambda folder: _write(trainer, folder), handler=_handler(trainer))
    elif event == "on_train_end" and type(trainer.strategy).__name__ in _UNSHARDED:
        saving.at_end(trainer.global_step, lambda folder: _write(trainer, folder), handler=_handler(trainer))
    return result


def _handler(trainer: Any) -> object:
    """The script's SIGTERM handler. Lightning's own starts a collective that other ranks would not join."""
    return private.find(trainer, private.SIGNAL_HANDLERS).get(signal.SIGTERM) or signal.SIG_DFL


def _write(trainer: Any, folder: str) -> str:
    path = f"{folder}/step-{trainer.global_step}.ckpt"
    try:
        trainer.save_checkpoint(path)
    except Exception:
        trainer.strategy.barrier()  # in which the other ranks wait
        raise
    deadline = monotonic() + index.SAVE_TIMEOUT
    while (
        trainer.is_global_zero and _is_async(trainer) and not os.path.exists(path) and monotonic() < deadline
    ):
        sleep(0.05)
    return path


def _is_async(trainer: Any) -> bool:
    return "Async" in type(private.find(trainer, private.CHECKPOINT_IO)).__name__


def _save_checkpoint(original: Any, trainer: Any, filepath: Any, *args: Any, **kwargs: Any) -> Any:
    saving, entry = _saver_of(trainer), None
    if saving and not saving.is_saving and "://" not in str(filepath) and not _is_async(trainer):
        weights_only = kwargs.get("weights_only", args[0] if args else False)
        path = str(filepath)
        entry = saving.begin_script_save(
            path, trainer.global_step, can_resume=not weights_only, in_place=os.path.isdir(path)
        )
    result = original(trainer, filepath, *args, **kwargs)
    if saving and entry:
        saving.end_script_save(entry)
    return result


def _write_file(original: Any, plugin: Any, checkpoint: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    """Lightning writes to the temporary folder, and from there copies over the last checkpoint."""
    target = os.path.realpath(path)
    if not _fitting or "://" in str(path) or not index.is_on_volume(target):
        return original(plugin, checkpoint, path, *args, **kwargs)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    return index.write_atomically(target, lambda each: original(plugin, checkpoint, each, *args, **kwargs))
