"""Saves and resumes Hugging Face's Trainer, and so those built on it, through its own checkpoints."""

from __future__ import annotations

import os
import sys
from functools import lru_cache

from .. import private
from ..counting import wrap
from . import saver, script_saves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .index import Entry

_NEEDED = (private.AFTER_STEP, private.SAVE_CHECKPOINT, private.SAVE_RNG_STATE, private.GET_OUTPUT_DIR)
_SETTINGS = (
    "output_dir", "learning_rate", "weight_decay", "seed", "max_steps", "num_train_epochs",
    "per_device_train_batch_size", "gradient_accumulation_steps", "world_size",
)  # fmt: skip
_LOADERS = (private.TRAINER_LOAD_PREFIX, "load_from_json", "deepspeed_load_checkpoint")
_LAST_PRIORITY = 9973  # of PyTorch's deserializers, of which no two may have the same


class _Training:
    def __init__(self, trainer: Any, saving: saver.Saver) -> None:
        self.trainer, self.saver = trainer, saving
        self.step = 0
        self.script_save: Entry | None = None  # while the Trainer writes one of its own


_training: _Training | None = None


def attach(module: Any) -> None:
    kind = module.Trainer
    if not all(hasattr(kind, name) for name in _NEEDED):
        wrap(kind, "train", _train_unsupported)
        return
    wrap(kind, "train", _train)
    wrap(kind, private.AFTER_STEP, _after_step)
    wrap(kind, private.SAVE_CHECKPOINT, _save_checkpoint)
    wrap(kind, private.SAVE_RNG_STATE, _save_rng_state)
    wrap(module.TrainerState, "save_to_json", _save_state)
    if hasattr(kind, "get_batch_samples"):
        wrap(kind, "get_batch_samples", _get_batch_samples)


def _training_of(trainer: Any) -> _Training | None:
    return _training if _training and _training.trainer is trainer else None


def _train_unsupported(original: Any, *args: Any, **kwargs: Any) -> Any:
    saver.report_unsupported("This version of Transformers")
    return original(*args, **kwargs)


def _train(original: Any, trainer: Any, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
    global _training
    saving = None
    if kwargs.get("trial", args[0] if args else None) is not None:
        saver.report_unsupported("A hyperparameter search")
    elif _training is None:
        saving = script_saves.call_safely(_begin, trainer)
    if saving is None:
        return original(trainer, resume_from_checkpoint, *args, **kwargs)
    _training = _Training(trainer, saving)
    try:
        entry = saving.resume(_own_choice(trainer, resume_from_checkpoint))
        result = original(trainer, entry.path if entry else resume_from_checkpoint, *args, **kwargs)
    except BaseException as error:
        saving.close(error, _LOADERS)
        raise
    finally:
        _training = None
    saving.finish()
    return result


def _begin(trainer: Any) -> saver.Saver | None:
    settings, data = trainer.args, trainer.train_dataset
    if str(settings.device) == "cpu:0":
        _allow_loading_to_numbered_cpu()
    setup = [
        type(trainer).__name__,
        type(trainer.model).__name__,
        sum(weight.numel() for weight in trainer.model.parameters()),
        script_saves.call_safely(len, data),
        *(getattr(settings, name, None) for name in _SETTINGS),
    ]
    return saver.begin(setup, str(settings.output_dir), settings.process_index, settings.world_size)


@lru_cache(maxsize=1)
def _allow_loading_to_numbered_cpu() -> None:
    """With several ranks on CPUs, the Trainer loads its optimizer to `cpu:0`, which `torch.load` refuses."""
    sys.modules["torch"].serialization.register_package(
        _LAST_PRIORITY, lambda _: None, lambda storage, location: storage if location == "cpu:0" else None
    )


def _own_choice(trainer: Any, given: Any) -> str | None:
    if given is True:
        utilities = sys.modules["transformers.trainer_utils"]
        return str(script_saves.call_safely(utilities.get_last_checkpoint, trainer.args.output_dir) or "")
    return None if given is None else str(given or "")


def _after_step(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(trainer, *args, **kwargs)
    if not (training := _training_of(trainer)):
        return result
    state = trainer.state
    is_new, training.step = state.global_step != training.step, state.global_step
    # This is called again at the end of an epoch, after that epoch's own evaluation and save.
    if not is_new and trainer.control.should_training_stop and not _is_sharded(trainer):
        training.saver.at_end(state.global_step, lambda folder: _write(trainer, folder))
    elif not (is_new and float(state.epoch or 0).is_integer()):
        place = os.path.join(trainer.args.output_dir, f"checkpoint-{state.global_step}")
        training.saver.at_step(state.global_step, lambda folder: _write(trainer, folder), place=place)
    return result


def _is_sharded(trainer: Any) -> bool:
    accelerator = getattr(trainer, "accelerator", None)
    is_whole = getattr(accelerator, "distributed_type", None) in ("NO", "MULTI_CPU", "MULTI_GPU")
    return not is_whole or getattr(accelerator, "parallelism_config", None) is not None


def _write(trainer: Any, folder: str) -> str:
    settings = trainer.args
    # With a save strategy, a rank that fails would leave the others in a barrier.
    ours = {
        "save_only_model": False,
        "push_to_hub": False,
        "save_strategy": type(settings.save_strategy)("no"),
    }
    theirs = {name: getattr(settings, name) for name in ours if hasattr(settings, name)}
    vars(settings).update({name: ours[name] for name in theirs})
    setattr(trainer, private.GET_OUTPUT_DIR, lambda *_, **__: folder)
    try:
        getattr(trainer, private.SAVE_CHECKPOINT)(trainer.model_wrapped, None)
    finally:
        delattr(trainer, private.GET_OUTPUT_DIR)
        vars(settings).update(theirs)
    path = f"{folder}/checkpoint-{trainer.state.global_step}"
    if settings.process_index == 0 and not os.path.exists(f"{path}/trainer_state.json"):
        raise FileNotFoundError(
            f"{type(trainer).__name__} has not written trainer_state.json where it was asked to"
        )
    return path


def _save_checkpoint(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    training = _training_of(trainer)
    if not training or training.saver.is_saving:
        return original(trainer, *args, **kwargs)
    step = trainer.state.global_step
    training.script_save = training.saver.begin_script_save(
        os.path.join(getattr(trainer, private.GET_OUTPUT_DIR)(None), f"checkpoint-{step}"),
        step,
        can_resume=not getattr(trainer.args, "save_only_model", False),
        in_place=True,
    )
    try:
        result = original(trainer, *args, **kwargs)
    except Exception as error:
        training.script_save = None
        script_saves.call_safely(script_saves.note_failure, error)
        raise
    _end_script_save()
    return result


def _save_rng_state(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """The last file that ranks other than 0 write."""
    result = original(trainer, *args, **kwargs)
    if trainer.args.process_index:
        _end_script_save()
    return result


def _save_state(original: Any, *args: Any, **kwargs: Any) -> Any:
    """The last file that rank 0 writes. It deletes older checkpoints next, so it waits for the others."""
    result = original(*args, **kwargs)
    _end_script_save()
    return result


def _end_script_save() -> None:
    if _training and (entry := _training.script_save):
        _training.script_save = None
        _training.saver.end_script_save(entry)


def _get_batch_samples(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """Resumed at its last step, the Trainer would take one more."""
    training, state = _training_of(trainer), trainer.state
    is_done = 0 < state.max_steps <= state.global_step
    if training and not training.step and (is_done or training.saver.has_resumed_at_end):
        trainer.control.should_training_stop = True
        return [], None
    return original(trainer, *args, **kwargs)
