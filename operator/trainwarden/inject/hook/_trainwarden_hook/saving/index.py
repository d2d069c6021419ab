"""The list of this run's checkpoints, kept on the checkpoint volume. docs/pod-protocol.md has the layout."""

from __future__ import annotations

import os
from time import sleep, time

from .. import stats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

WRITING, WHOLE, UNREADABLE, KEPT = "writing", "whole", "unreadable", "kept"
_FENCE_PREFIX = "fence-"

VOLUME = os.environ.get("TRAINWARDEN_CHECKPOINT_DIR", "").rstrip("/")
JOB_FOLDER = os.environ.get("TRAINWARDEN_CHECKPOINT_INDEX", "")
FOLDER = f"{JOB_FOLDER}/{os.environ.get('TRAINWARDEN_RUN', '')}" if JOB_FOLDER else ""
# Checkpoints of training that has ended. The launcher deletes them when the command has succeeded.
FINAL_FOLDER = f"{FOLDER}/final/{os.environ.get('TRAINWARDEN_WORKER', '0')}"
COMMAND = os.environ.get("TRAINWARDEN_COMMAND_DIGEST", "")


def number_in(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


SAVE_TIMEOUT = number_in("TRAINWARDEN_SAVE_TIMEOUT")  # 0 with `save: Never`
# torchrun's own restarts start the script anew too.
START = [number_in("TRAINWARDEN_ATTEMPT"), number_in("TORCHELASTIC_RESTART_COUNT")]
IS_RESTART = START > [1, 0]


class Entry:
    """One checkpoint: a file or a folder."""

    def __init__(self, path: str, step: int | None, trainer: str = "", state: str = WHOLE) -> None:
        self.path, self.step, self.state = path, step, state
        self.trainer = trainer  # a digest of the framework's set-up; empty for any other loop
        self.command, self.start, self.written = COMMAND, START, time()
        self.can_resume = True  # it has more than the weights
        self.is_temporary = False  # ours, and to be deleted once there are newer ones
        self.details: dict[str, Any] = {}

    @property
    def is_earlier(self) -> bool:
        return self.start < START

    @property
    def is_final(self) -> bool:
        return is_within(self.path, os.path.dirname(os.path.realpath(FINAL_FOLDER)))

    @property
    def order(self) -> tuple[int, float]:
        return self.step or 0, self.written


def digest(value: object) -> str:
    return str(__import__("hashlib").sha256(ascii(value).encode()).hexdigest()[:16])


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(f"{folder}/")


def is_on_volume(path: str) -> bool:
    """`path` must have no symbolic links."""
    return bool(FOLDER) and is_within(path, os.path.realpath(VOLUME))


def is_ours(path: str) -> bool:
    return f"/{os.path.basename(os.path.dirname(JOB_FOLDER))}/" in f"{path}/"


def entries() -> list[Entry]:
    """The checkpoints that still exist, least trained first."""
    try:
        names = os.listdir(f"{FOLDER}/entries")
    except OSError:
        return []
    found = (_load(f"{FOLDER}/entries/{name}") for name in names if name.endswith(".json"))
    return sorted((each for each in found if each and os.path.exists(each.path)), key=lambda each: each.order)


def entry_at(path: str) -> Entry | None:
    return _load(_file_for(path))


def put(entry: Entry) -> None:
    write_text(_file_for(entry.path), __import__("json").dumps(vars(entry)))
    if entry.state != WHOLE:
        _leave_out_of_latest(entry.path)
    elif entry.can_resume:
        latest = entry_at(read_text(f"{FOLDER}/latest"))
        if not latest or latest.is_earlier or latest.written <= entry.written:
            write_text(f"{FOLDER}/latest", entry.path)


def forget(path: str) -> None:
    """Before it is deleted or overwritten, so that a partial checkpoint is never used."""
    try:
        os.unlink(_file_for(path))
    except OSError:
        return
    _leave_out_of_latest(path)


def delete(path: str) -> None:
    forget(path)
    if os.path.isdir(path):
        __import__("shutil").rmtree(path, ignore_errors=True)
    elif os.path.lexists(path):
        os.unlink(path)


def files_in(path: str) -> list[str]:
    if os.path.isfile(path):
        return [path]
    return [f"{folder}/{file}" for folder, _, names in os.walk(path) for file in names]


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def write_text(path: str, text: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    staged = f"{path}.{os.urandom(6).hex()}"
    with open(staged, "wb") as file:
        file.write(os.fsencode(text))
    os.replace(staged, path)


def partial_folder(name: str) -> str:
    """For what is still being written. Whatever earlier attempts left there is deleted."""
    folder, mine = f"{FOLDER}/partial", f"{START[0]}.{START[1]}"
    os.makedirs(f"{folder}/{mine}/{name}", exist_ok=True)
    for each in os.listdir(folder):
        if each != mine:
            __import__("shutil").rmtree(f"{folder}/{each}", ignore_errors=True)
    return f"{folder}/{mine}/{name}"


def write_atomically(path: str, write: Callable[[str], Any]) -> Any:
    """Writes a file under the same name elsewhere, and then moves it into place, where that can be done."""
    try:
        folder = partial_folder(os.urandom(6).hex())
    except OSError:
        return write(path)
    staged = f"{folder}/{os.path.basename(path)}"
    try:
        if not _can_move(folder, path):
            return write(path)
        result = write(staged)
        stop_if_fenced()
        try:
            if os.path.exists(path):
                os.chmod(staged, os.stat(path).st_mode)
        except OSError:
            pass  # a mounted bucket has no modes
        try:
            os.replace(staged, path)
        except OSError:  # nor, with some drivers, renaming
            return write(path)
        return result
    finally:
        __import__("shutil").rmtree(folder, ignore_errors=True)


def stop_if_fenced() -> None:
    """Blocks until the launcher's SIGKILL if newer pods have taken over the volume."""
    try:
        times = [
            name[len(_FENCE_PREFIX) :] for name in os.listdir(JOB_FOLDER) if name.startswith(_FENCE_PREFIX)
        ]
    except OSError:
        return
    while any(each.isdecimal() and int(each) > number_in("TRAINWARDEN_PLACED") > 0 for each in times):
        os.close(os.open(stats.path_of(stats.FENCED), os.O_CREAT | os.O_RDONLY, 0o644))
        sleep(1)


def _can_move(folder: str, path: str) -> bool:
    """Not to another mount, and only if there is room for a second copy of the file."""
    try:
        if os.stat(folder).st_dev != os.stat(os.path.dirname(path)).st_dev:
            return False
        room = os.statvfs(folder)
        return not os.path.exists(path) or room.f_bavail * room.f_frsize > 1.1 * os.path.getsize(path)
    except OSError:
        return False


def _leave_out_of_latest(path: str) -> None:
    if read_text(f"{FOLDER}/latest") == path:
        others = [each for each in entries() if each.state == WHOLE and each.can_resume]
        write_text(f"{FOLDER}/latest", max(others, key=lambda each: each.written).path if others else "")


def _file_for(path: str) -> str:
    return f"{FOLDER}/entries/{digest(path)}.json"


def _load(file: str) -> Entry | None:
    entry = Entry("", None)
    try:
        fields = dict(__import__("json").loads(read_text(file)))
    except (TypeError, ValueError):
        return None
    vars(entry).update(fields)
    return entry
