"""Follows the checkpoints that a script writes, reads and deletes by itself, through Python's audit events.

Replacing `open` or `os.remove` instead would change how they bind, and what `os.supports_dir_fd` says.
"""

from __future__ import annotations

import _thread
import os
import sys
from errno import EDQUOT, ENOSPC
from functools import wraps
from time import monotonic, sleep, time

from .. import counting, kernel, notes, stats, watcher
from . import guard, index
from .index import Entry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_EVENTS = frozenset(("open", "os.rename", "os.remove", "shutil.rmtree"))
_SUFFIXES = (
    ".pt", ".pth", ".ckpt", ".bin", ".safetensors", ".distcp", ".pkl", ".pickle", ".npz", ".msgpack",
    ".keras", ".h5", ".tar",
)  # fmt: skip
_NUMBERED_FOLDER = r"(?i)/[^/]*(checkpoint|ckpt|step|iter|iteration|epoch)[-_=]?\d+[^/]*(?=/)"
_TEMPORARY_NAME = r"(?i)(?<![a-z])(te?mp|partial|incomplete)(?![a-z])|\.new$"
_POLL_SECONDS = 0.05
_BETWEEN_FILES_SECONDS = 1  # the weights, say, and then the optimizer
_REMEMBERED = 64

is_framework_saving = False  # and keeps the index itself
_inside: set[int] = set()  # threads whose file operations are ours
_pending: dict[str, _Write] = {}
_written: dict[str, Entry] = {}  # lately, by this process, in case one is renamed
_watching = _thread.allocate_lock()


class _Write:
    """A checkpoint that is being written, or has only just been completed."""

    def __init__(self, entry: Entry, *, is_folder: bool) -> None:
        self.entry, self.is_folder = entry, is_folder
        self.began_at, self.touched, self.steps = monotonic(), time(), _steps()
        self.is_open = self.is_whole = False
        self.renamed_from = ""
        # A script that saves at every step must not put a stop off for ever.
        self.holds_stop: bool = not stats.values[stats.STOP_ASKED] or any(
            each.holds_stop and not each.is_past(1) for each in list(_pending.values())
        )

    def is_past(self, steps: int) -> bool:
        progress = _progress_file()
        return _steps() >= self.steps + steps or bool(progress and progress.st_mtime > self.touched)


def attach() -> None:
    if index.FOLDER:
        sys.addaudithook(_audit)
    if index.FOLDER and index.IS_RESTART:
        call_safely(guard.find_links)


def attach_torch(torch: Any) -> None:
    """Its writer is native, and so raises no audit event."""
    torch.save = _watched_writer(torch.save, "f")


def attach_safetensors(module: Any) -> None:
    module.save_file = _watched_writer(module.save_file, "filename")
    counting.call_after(module, "load_file", lambda filename, *_, **__: _audit("open", (filename, "r", 0)))


def reset_after_fork() -> None:
    global _watching
    _pending.clear()
    _inside.clear()
    _watching = _thread.allocate_lock()


def at_exit(*, has_failed: bool) -> None:
    if _pending and not has_failed and stats.values[stats.ENDED_AT]:
        call_safely(_check_writes, True)
    _pending.clear()
    _watching.acquire(timeout=0.5)


def note_place(path: str) -> None:
    """Says so if checkpoints go where they will not outlive the pod."""
    if not index.FOLDER:
        message = f"Checkpoints go to {path}, and the job has no checkpoint volume. Set spec.checkpoints."
        notes.problem("caveat", notes.NO_VOLUME, message)
    elif not index.is_on_volume(path):
        message = (
            f"The script saves to {path}, which is not on the checkpoint volume, and goes with the pod "
            f"unless it is on another. Point it to {index.VOLUME}."
        )
        notes.problem("caveat", notes.OUTPUT_ELSEWHERE, message)


def note_failure(error: BaseException) -> None:
    notes.problem("failure", *describe_failure(error))


def describe_failure(error: BaseException) -> tuple[str, str]:
    """Native writers do not report a full disk, so the free space is checked too."""
    try:
        is_full = os.statvfs(index.VOLUME).f_bavail == 0
    except OSError:
        is_full = False
    text = f"{type(error).__name__}: {error}"
    if is_full or getattr(error, "errno", 0) in (ENOSPC, EDQUOT) or "No space left" in text:
        return notes.VOLUME_FULL, "A save failed because the checkpoint volume is full. Enlarge its claim."
    return notes.SAVE_FAILED, f"A save failed with {text[:300]}"


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS and _thread.get_ident() not in _inside:
        if event != "open":
            call_safely(_before_change, event, arguments)
        elif arguments[2] & (os.O_WRONLY | os.O_RDWR):
            call_safely(_before_opening, arguments[0], arguments[2])
        elif index.IS_RESTART and not stats.values[stats.STEPPED_AT]:
            call_safely(_before_reading, arguments[0])


def call_safely(function: Callable[..., Any], *args: object) -> Any:
    """Calls the function with the audit hook off. Its errors never fail the script's own operation."""
    thread = _thread.get_ident()
    was_inside = thread in _inside
    _inside.add(thread)
    try:
        return function(*args)
    except Exception as error:
        if counting.is_from_signal_handler(error):
            raise
        if isinstance(error, OSError) and error.errno in (ENOSPC, EDQUOT):
            note_failure(error)
        return None
    finally:
        if not was_inside:
            _inside.discard(thread)


def _resolved(file: Any, *, follow: bool = True) -> str:
    """The real path, or an empty one unless the file is the script's and on the checkpoint volume."""
    name = "" if isinstance(file, int) else os.fsdecode(file)
    if not name or "__pycache__" in name or name.startswith(("/proc/", "/dev/null", stats.path_of("shared"))):
        return ""
    folder, last = os.path.split(os.path.abspath(name))
    path = os.path.realpath(name) if follow else os.path.join(os.path.realpath(folder), last)
    return path if index.is_on_volume(path) and not index.is_ours(path) else ""


def _before_reading(file: Any) -> None:
    name = "" if isinstance(file, int) else os.path.abspath(os.fsdecode(file))
    is_likely = name.endswith(_SUFFIXES) or index.is_within(name, index.VOLUME)
    if is_framework_saving or not is_likely or name.endswith((".py", ".pyc")) or _progress_file():
        return
    path = os.path.realpath(name)
    for entry in guard.earlier_entries():
        if not entry.trainer and index.is_within(path, entry.path):
            guard.note_resumed(entry)


def _before_opening(file: Any, flags: int) -> None:
    path = _resolved(file) if flags & (os.O_TRUNC | os.O_EXCL) else ""
    if path:
        guard.before_truncating(path)
    if path and (
        any(f"{suffix}." in f"{os.path.basename(path)}." for suffix in _SUFFIXES)
        or _checkpoint_of(path) in _pending
    ):
        _begin(path, is_atomic=False)


def _before_change(event: str, arguments: tuple[Any, ...]) -> None:
    if any(each not in (None, -1) for each in arguments[2 if event == "os.rename" else 1 :]):
        return  # relative to a descriptor, as within rmtree
    source = _resolved(arguments[0], follow=False)
    target = _resolved(arguments[1], follow=False) if event == "os.rename" else ""
    for path in filter(None, (source, target)):
        guard.before_destroying(path)
    if source:
        index.forget(source)
        _pending.pop(source, None)
    entry = _written.pop(source, None)
    if entry and target:
        entry.path = target
        _follow(_Write(entry, is_folder=False)).renamed_from = source


def _checkpoint_of(path: str) -> str:
    """The checkpoint that a file is, or is a part of."""
    volume = os.path.realpath(index.VOLUME)
    numbered = __import__("re").search(_NUMBERED_FOLDER, path[len(volume) :])
    if numbered:
        return path[: len(volume) + numbered.end()]
    return os.path.dirname(path) if path.endswith(".distcp") else path


def _begin(path: str, *, is_atomic: bool) -> _Write | None:
    if is_framework_saving or stats.values[stats.ROLE] == stats.ROLE_LOADER or not _has_trained():
        return None
    unit = _checkpoint_of(path)
    if unit != path or not is_atomic:
        index.forget(unit)
    write = _pending.get(unit)
    if write is None or write.is_whole:
        write = _follow(_Write(Entry(unit, _step()), is_folder=unit != path))
    write.touched, write.steps = time(), _steps()
    return write


def _follow(write: _Write) -> _Write:
    _pending[write.entry.path], _written[write.entry.path] = write, write.entry
    for path in list(_written)[:-_REMEMBERED]:
        del _written[path]
    stats.values[stats.IS_WRITING] = any(each.holds_stop for each in list(_pending.values()))
    if _watching.acquire(blocking=False):
        _thread.start_new_thread(_watch_writes, ())
    return write


def _watch_writes() -> None:
    watcher.block_signals()
    while True:
        while _pending:
            sleep(_POLL_SECONDS)
            call_safely(_check_writes, False)
        stats.values[stats.IS_WRITING] = 0
        _watching.release()
        if not (_pending and _watching.acquire(blocking=False)):
            return


def _check_writes(is_exiting: bool) -> None:
    open_files = [kernel.target_of(each) for each in kernel.numbers_in("/proc/self/fd")]
    for path, write in list(_pending.items()):
        if write.is_open or any(index.is_within(file, path) for file in open_files):
            continue
        if not write.is_whole and _is_whole(write, is_exiting=is_exiting):
            _commit(write)
        is_over = write.is_whole and (write.is_past(1) or time() > write.touched + _BETWEEN_FILES_SECONDS)
        if (is_over or (write.is_past(2) and not os.path.exists(path))) and _pending.get(path) is write:
            del _pending[path]
    stats.values[stats.IS_WRITING] = any(each.holds_stop for each in list(_pending.values()))


def _is_whole(write: _Write, *, is_exiting: bool) -> bool:
    """A file is closed after an error too, so it takes a further step to show that all went well."""
    path, is_alone = write.entry.path, stats.values[stats.WORLD_SIZE] <= 1
    if not os.path.exists(path) or write.renamed_from:
        return os.path.exists(path) and not os.path.exists(write.renamed_from)
    if not write.is_folder:
        return is_exiting or write.is_past(1)
    if any(name.endswith(".distcp") for name in os.listdir(path)):
        metadata = f"{path}/.metadata"  # which comes last
        return os.path.exists(metadata) and os.path.getmtime(metadata) >= max(
            os.path.getmtime(f"{path}/{name}") for name in os.listdir(path)
        )
    # On a GPU, a rank counts a step before the others have joined it.
    return (is_exiting and is_alone) or write.is_past(1 if is_alone else 2)


def _commit(write: _Write) -> None:
    entry, write.is_whole = write.entry, True
    if __import__("re").search(_TEMPORARY_NAME, os.path.basename(entry.path)):
        return
    entry.written = entry.written if write.renamed_from else write.touched
    index.put(entry)
    notes.checkpoint("saved", entry.path, entry.step, entry.written, write.entry.details.get("seconds"))


def _watched_writer(original: Callable[..., Any], keyword: str) -> Callable[..., Any]:
    """Wraps a function whose second argument is the file."""

    @wraps(original)
    def save(*args: Any, **kwargs: Any) -> Any:
        file = args[1] if len(args) > 1 else kwargs.get(keyword)
        if not isinstance(file, (str, os.PathLike)):
            return original(*args, **kwargs)

        def write_to(path: str) -> Any:
            if len(args) > 1:
                return original(args[0], path, *args[2:], **kwargs)
            return original(*args, **{**kwargs, keyword: path})

        path = call_safely(_before_saving, file)
        if not path or is_framework_saving or not _has_trained():
            return original(*args, **kwargs)
        return _save(path, write_to)

    return save


def _before_saving(file: Any) -> str:
    path = _resolved(file)
    if path:
        guard.before_truncating(path)
    elif not is_framework_saving and _has_trained() and not notes.read("caveat") and not notes.read("saved"):
        note_place(os.path.realpath(file))
    return path


def _save(path: str, write_to: Callable[[str], Any]) -> Any:
    write = call_safely(lambda: _begin(path, is_atomic=bool(index.SAVE_TIMEOUT)))
    if write is None:
        return write_to(path)

    def write_or_explain(target: str) -> Any:
        if target == path:
            call_safely(index.forget, path)
        try:
            return write_to(target)
        except Exception as error:
            if os.path.isdir(os.path.dirname(path)):
                call_safely(note_failure, error)
            raise

    write.is_open = True
    try:
        result = (
            index.write_atomically(path, write_or_explain) if index.SAVE_TIMEOUT else write_or_explain(path)
        )
    except BaseException:
        _pending.pop(write.entry.path, None)
        raise
    write.touched, write.entry.details = time(), {"seconds": monotonic() - write.began_at}
    if not write.is_folder:
        call_safely(_commit, write)
    write.is_open = False
    return result


def _steps() -> float:
    values = stats.values
    return values[stats.STEPS] or values[stats.BACKWARD_STEPS] or values[stats.LOOP_STEPS]


def _progress_file() -> os.stat_result | None:
    """None until the script has written to it."""
    try:
        file = os.stat(stats.path_of(stats.PROGRESS_FILE))
    except OSError:
        return None
    return file if file.st_size else None


def _has_trained() -> bool:
    return bool(_steps() or _progress_file())


def _step() -> int | None:
    """The script's own number, or else our count on top of the checkpoint that it loaded."""
    with open(stats.path_of(stats.PROGRESS_FILE), "rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - 4096))
        named = __import__("re").findall(rb'"step":\s*(\d{1,15})\b', file.read())
    if named:
        return int(named[-1])
    return int(_steps()) + (guard.resumed_step() or 0) if _steps() else None
