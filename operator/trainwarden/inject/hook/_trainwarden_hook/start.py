"""Importing this starts the hook. It attaches to a framework only once the program imports one."""

from __future__ import annotations

import atexit
import os
import sys

from . import (
    counting,
    exits,
    idle_threads,
    private,
    pytorch,
    single_process,
    stats,
    tqdm_bars,
    trainers,
    watcher,
)
from .saving import script_saves

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable


def _saving(name: str, function: str = "attach") -> Callable[[Any], None]:
    """Imported only with its framework, as every Python in the pod pays for what is imported here."""
    path = f"{__package__}.saving.{name}"
    return lambda module: getattr(__import__(path, fromlist=["_"]), function)(module)


_ADAPTERS: dict[str, list[Callable[[Any], None]]] = {
    "threading": [idle_threads.attach],
    "torch": [pytorch.attach, script_saves.attach_torch],
    private.EVAL_FRAME_MODULE: [pytorch.hide_from_compiler],
    "torch.distributed.elastic.multiprocessing": [exits.attach],
    "safetensors.torch": [script_saves.attach_safetensors],
    "accelerate.commands": [exits.attach],
    "deepspeed.runtime.engine": [pytorch.attach_deepspeed],
    "transformers.trainer_callback": [trainers.attach_transformers],
    "transformers.trainer_utils": [_saving("resuming", "set_aside_unfinished")],
    "transformers.trainer": [_saving("hugging_face")],
    "lightning.pytorch.trainer.call": [trainers.attach_lightning],
    "lightning.pytorch.trainer.trainer": [_saving("lightning")],
    "pytorch_lightning.trainer.call": [trainers.attach_lightning],
    "pytorch_lightning.trainer.trainer": [_saving("lightning")],
    "keras": [trainers.attach_keras, _saving("keras")],
    "tf_keras": [trainers.attach_keras],
    "tqdm.std": [tqdm_bars.attach_tqdm],
}


class _ImportWatcher:
    """An import hook that delegates to the other finders, and calls an adapter once its module has run."""

    def __init__(self) -> None:
        self._finding: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _ADAPTERS or name in self._finding:  # other libraries watch imports the same way
            return None
        self._finding.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        finally:
            self._finding.discard(name)
        if spec is not None and spec.origin and hasattr(spec.loader, "exec_module"):
            _attach_after_loading(name, spec.loader)
        return spec


@counting.guarded
def _attach_after_loading(name: str, loader: Any) -> None:
    execute = loader.exec_module

    def exec_module(module: ModuleType) -> None:
        execute(module)
        if module.__name__ == name:  # one loader may serve many modules
            vars(loader).pop("exec_module", None)
            _attach(module)

    loader.exec_module = exec_module


def _attach(module: ModuleType) -> None:
    for adapter in _ADAPTERS.pop(module.__name__, ()):
        counting.guarded(adapter)(module)


@counting.guarded
def _before_fork() -> None:
    # Since 3.12, forking with a second thread draws a warning. Ours must not be the cause of one.
    if sys.version_info >= (3, 12) and stats.fd >= 0 and len(os.listdir("/proc/self/task")) == 2:
        message = rf"This process \(pid={os.getpid()}\) is multi-threaded"
        __import__("warnings").filterwarnings("ignore", message, DeprecationWarning)


def _at_exit() -> None:
    counting.guarded(exits.note_ending)()
    script_saves.at_exit(has_failed=exits.has_failed())
    watcher.stop()


def _role() -> int:
    parent = stats.read_number(os.getppid(), stats.ROLE)
    if parent is None:
        return stats.ROLE_PROGRAM
    return stats.ROLE_RANK if parent == stats.ROLE_SUPERVISOR else stats.ROLE_HELPER


watcher.start(_role())
atexit.register(_at_exit)
os.register_at_fork(before=_before_fork, after_in_child=watcher.reset_after_fork)
os.register_at_fork(after_in_child=script_saves.reset_after_fork)
if stats.values[stats.ROLE] == stats.ROLE_PROGRAM:
    exits.watch_program()
if "threading" in sys.modules:  # by a .pth file
    _attach(sys.modules["threading"])
single_process.attach()
script_saves.attach()
sys.meta_path.insert(0, _ImportWatcher())
