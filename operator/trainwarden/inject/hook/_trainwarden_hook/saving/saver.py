"""Saves for one call of a framework's training loop, on one rank. Rank 0 keeps the index."""

from __future__ import annotations

import os
import shutil
import signal
import sys
from time import monotonic, sleep, time

from .. import counting, flight_recorder, notes, private, stats
from . import guard, index, resuming, script_saves
from .agreement import Agreement, SingleRank
from .index import Entry

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_EVERY = index.number_in("TRAINWARDEN_SAVE_EVERY")
_CHECKPOINTS_KEPT = 2  # so that there is another if the newest does not load
_UNSAVED_SECONDS = 30  # of training, from which its end is worth a checkpoint

_calls = 0
_answered = 0.0  # the last request for a save


def report_unsupported(what: str) -> None:
    if index.FOLDER and index.SAVE_TIMEOUT:
        notes.problem(
            "caveat", notes.NOT_SUPPORTED, f"{what} cannot be saved on demand or resumed for the script."
        )


def begin(setup: list[Any], output: str, rank: int, world: int) -> Saver | None:
    """`setup` tells this trainer from others of the run. `output` is where its own checkpoints go."""
    global _calls
    _calls += 1
    if rank == 0 and output:
        script_saves.note_place(output if "://" in output else os.path.realpath(output))
    elif not index.FOLDER:
        notes.problem("caveat", notes.NO_VOLUME, "The job has no checkpoint volume. Set spec.checkpoints.")
    if not (index.FOLDER and index.SAVE_TIMEOUT):
        return None
    if world == 1:  # workers may each train on their own
        return Saver([*setup, os.environ.get("TRAINWARDEN_WORKER"), os.environ.get("RANK")], None, 0, 1)
    distributed = flight_recorder.distributed()
    default_store = private.find(sys.modules.get("torch"), private.DEFAULT_STORE)
    if not (distributed and default_store and distributed.get_world_size() == world):
        report_unsupported("Training that is distributed without a PyTorch process group")
        return None
    store = distributed.PrefixStore(f"trainwarden/{index.START}/{_calls}", default_store())
    return Saver(setup, store, rank, world)


def _takes_over_half_the_room(staged: str) -> bool:
    """Counts the final checkpoints of the script's earlier trainers too."""
    files, room = index.files_in(staged) + index.files_in(index.FINAL_FOLDER), os.statvfs(staged)
    return sum(map(os.path.getsize, files)) > room.f_bavail * room.f_frsize


class Saver:
    def __init__(self, setup: list[Any], store: Any, rank: int, world: int) -> None:
        self._trainer, self._is_leader, self._world = resuming.identify(setup), rank == 0, world
        self._ranks = (
            SingleRank(self._wants_save)
            if store is None
            else Agreement(self._wants_save, self._fail, store, rank, world)
        )
        self._saved_at = monotonic()
        self._saves = 0
        self._resumed: Entry | None = None
        self._script_step = -1  # of the script's latest save, if it can be resumed from
        self._newest: Entry | None = None
        self._has_stepped = self._is_closed = self._is_final = False
        self.is_saving = False  # a save that the hook has started, not the script
        script_saves.is_framework_saving = True
        notes.write("on_demand", True)

    def resume(self, own_choice: str | None = None) -> Entry | None:
        """What to load. None if the script has chosen: a path, or an empty one for the beginning."""
        entry, why_not = None, None
        script_saves.call_safely(guard.keep_or_drop_links)
        if self._is_leader:
            try:
                entry, why_not = resuming.choose(self._trainer, own_choice)
            except OSError as error:
                script_saves.note_failure(error)
        fields = self._ranks.share("resume", entry and vars(entry))
        if why_not:
            notes.problem("not_resumed", *why_not)
        if fields:
            self._resumed = Entry("", None)
            vars(self._resumed).update(fields)
        if fields and own_choice is None and self._is_leader:
            notes.log(f"resuming from {fields['path']}, at step {fields['step']}")
        return self._resumed if own_choice is None else None

    def has_written(self, path: str) -> bool:
        entry = index.entry_at(os.path.realpath(path))
        return entry is not None and entry.is_earlier

    def at_step(
        self,
        step: int,
        write: Callable[[str], str],
        *,
        place: str = "",
        details: Callable[[], dict[str, Any]] = dict,
        handler: object = None,
    ) -> None:
        """`write` makes a checkpoint in the folder that it is given, and returns its path. It is then moved
        to `place`, if that is free. `handler` is the script's for SIGTERM, if the framework has hidden it."""
        if self._is_closed:
            return
        if not self._has_stepped:
            self.note_loaded()
            self._has_stepped = True
            stats.values[stats.CAN_SAVE] = 1
            self._ranks.start()
        self._save_if(self._ranks.is_due, step, write, place, details, handler)

    def at_end(
        self,
        step: int,
        write: Callable[[str], str],
        *,
        details: Callable[[], dict[str, Any]] = dict,
        handler: object = None,
    ) -> None:
        """After the last step. What follows, such as an evaluation, could not be asked to save.

        Not for sharded models: gathering one can exhaust the memory of a job that nobody is stopping.
        """
        if self._is_closed or not self._has_stepped or step == self._script_step:
            return

        def agree() -> bool:
            is_asked = self._wants_save() or self._ranks.is_stopping()
            is_worth = monotonic() >= self._saved_at + _UNSAVED_SECONDS
            self._is_final = not is_asked and is_worth and not resuming.has_finished(self._trainer)
            return bool(self._ranks.share("end", is_asked or self._is_final))

        self._save_if(agree, step, write, "", details, handler)
        self.close()

    @property
    def has_resumed_at_end(self) -> bool:
        """Then no step is left, even if the loop had stopped early."""
        return bool(self._resumed and self._resumed.is_final)

    def note_loaded(self) -> None:
        if self._resumed and not self._has_stepped:
            script_saves.call_safely(guard.note_resumed, self._resumed)

    def begin_script_save(self, path: str, step: int, *, can_resume: bool, in_place: bool) -> Entry | None:
        """On every rank. None unless the checkpoint will be there for a later attempt."""
        path = os.path.realpath(path)
        # A folder in the container outlasts a restart in place, but only this worker would see it.
        if self._is_closed or not (index.is_on_volume(path) or self._world == 1):
            return None
        self._saves += 1
        entry = Entry(path, step, self._trainer, index.WRITING)
        entry.can_resume = can_resume
        if can_resume and index.is_on_volume(path):
            self._script_step = step
        self.note_loaded()
        script_saves.call_safely(guard.before_destroying, path)
        if self._is_leader and in_place:
            script_saves.call_safely(
                index.put if index.is_on_volume(path) else lambda _: index.forget(path), entry
            )
        return entry

    def end_script_save(self, entry: Entry) -> None:
        """On every rank, when it has written its part. Rank 0 waits for the others."""
        script_saves.call_safely(self._end_script_save, entry)

    def close(self, error: BaseException | None = None, loaders: tuple[str, ...] = ()) -> None:
        """`loaders` begin the names of the framework's functions that read a checkpoint."""
        if self._is_closed:
            return
        self._is_closed = True
        stats.values[stats.CAN_SAVE] = 0
        self._ranks.close()
        if error and self._resumed and not self._has_stepped:
            script_saves.call_safely(resuming.note_error, self._resumed, error, loaders)

    def finish(self) -> None:
        """The loop has ended by itself."""
        self.note_loaded()
        self.close()
        notes.write("on_demand", False)
        if self._is_leader:
            script_saves.call_safely(resuming.note_finished, self._trainer)
            script_saves.call_safely(self._prune, 1)

    def _wants_save(self) -> bool:
        values = stats.values
        is_time = bool(_EVERY) and monotonic() >= self._saved_at + _EVERY
        return bool(values[stats.STOP_ASKED]) or (
            self._is_leader and (is_time or values[stats.SAVE_ASKED] > _answered)
        )

    def _end_script_save(self, entry: Entry) -> None:
        name = f"script/{self._saves}"
        if not self._is_leader:
            self._ranks.report(name, None)
        elif failure := self._ranks.collect(name):
            notes.problem("failure", *failure)
        elif os.path.exists(entry.path):
            self._commit(entry)
            self._note_saved(entry)
            self._prune(_CHECKPOINTS_KEPT)

    def _save_if(
        self,
        is_due: Callable[[], bool],
        step: int,
        write: Callable[[str], str],
        place: str,
        details: Callable[[], Any],
        handler: object,
    ) -> None:
        try:
            if not is_due():
                return
            outcome = self._save(step, write, place, details)
        except RuntimeError as error:  # of the store: the next collective will tell the script
            if counting.is_from_signal_handler(error):
                raise
            self.close()
            return
        self._ranks.end_round()
        if outcome["stop"]:
            self._close_for_stop(handler, is_saved=not outcome["failure"])

    def _save(self, step: int, write: Callable[[str], str], place: str, details: Callable[[], Any]) -> Any:
        self._saves += 1
        name, request = f"save/{self._saves}", stats.values[stats.SAVE_ASKED]
        entry = Entry("", step, self._trainer, index.WRITING)
        failure = None
        if step != self._script_step:
            entry.path, failure = self._write(write)
        if not self._is_leader:
            self._ranks.report(name, failure)
            outcome = self._ranks.share(f"{name}/outcome", None)
        else:
            failure = self._ranks.collect(name) or failure
            entry.is_temporary, entry.details = request <= _answered, details()
            failure = self._conclude(entry, place, failure)
            saved = None if failure or not self._newest else vars(self._newest)
            outcome = {"failure": failure, "saved": saved, "stop": self._ranks.is_stopping()}
            outcome = self._ranks.share(f"{name}/outcome", outcome)
        if outcome["saved"]:
            vars(entry).update(outcome["saved"])
            self._note_saved(entry)
            if self._is_leader:
                notes.log(f"saved step {step} in {entry.path}")
        self._answer(outcome["failure"], request)
        return outcome

    def _write(self, write: Callable[[str], str]) -> tuple[str, tuple[str, str] | None]:
        index.stop_if_fenced()
        if self._is_leader:
            script_saves.call_safely(self._prune, _CHECKPOINTS_KEPT - 1)  # first, to make room
        self.is_saving = True
        try:
            return write(index.partial_folder(self._trainer_folder())), None
        except Exception as error:
            if counting.is_from_signal_handler(error):
                raise
            return "", script_saves.describe_failure(error)
        finally:
            self.is_saving = False

    def _trainer_folder(self) -> str:
        """The same on every rank, though their arguments may differ."""
        return f"{_calls}.{self._saves}" if self._world > 1 else f"{self._trainer}.{_calls}.{self._saves}"

    def _conclude(self, entry: Entry, place: str, failure: tuple[str, str] | None) -> tuple[str, str] | None:
        """On rank 0, once every rank has written."""
        try:
            if not failure and self._is_final and _takes_over_half_the_room(entry.path):
                message = (
                    "The end of training is not saved, to leave the script room on the checkpoint volume."
                )
                failure = notes.VOLUME_FULL, message
            elif not failure and entry.path:
                self._publish(entry, os.path.realpath(place) if place else "")
            elif not failure and not (self._newest and self._newest.step == entry.step):
                failure = notes.SAVE_FAILED, f"The script's own save at step {entry.step} did not finish."
        except OSError as error:
            failure = script_saves.describe_failure(error)
        script_saves.call_safely(lambda: index.delete(index.partial_folder(self._trainer_folder())))
        return failure

    def _publish(self, entry: Entry, place: str) -> None:
        staged = entry.path
        for file in index.files_in(staged):
            with open(file, "rb") as content:
                os.fsync(content.fileno())  # the machine may be about to go
        name = f"{self._trainer[:6]}-{index.START[0]}-{os.path.basename(staged)}"
        folder = index.FINAL_FOLDER if self._is_final else f"{index.FOLDER}/saves"
        entry.path = f"{os.path.realpath(folder)}/{name}"
        if place and index.is_on_volume(place) and not os.path.lexists(place):
            entry.path = place
        index.stop_if_fenced()
        os.makedirs(os.path.dirname(entry.path), exist_ok=True)
        if os.path.lexists(entry.path):  # this very step, saved a moment ago
            index.delete(entry.path)
        shutil.move(staged, entry.path)
        self._commit(entry)

    def _commit(self, entry: Entry) -> None:
        entry.details["seconds"] = max(0, time() - entry.written)
        entry.state, entry.written = index.WHOLE, time()
        index.put(entry)
        if entry.can_resume and index.is_on_volume(entry.path):
            self._newest, self._saved_at = entry, monotonic()

    def _note_saved(self, entry: Entry) -> None:
        # The status would go on naming a final checkpoint that has been deleted.
        if entry.can_resume and index.is_on_volume(entry.path) and not entry.is_final:
            notes.checkpoint("saved", entry.path, entry.step, entry.written, entry.details.get("seconds"))

    def _prune(self, count: int) -> None:
        mine = [
            each
            for each in index.entries()
            if (each.trainer, each.command, each.state) == (self._trainer, index.COMMAND, index.WHOLE)
            and each.can_resume
            and not each.is_final
            and index.is_on_volume(each.path)
            and (self._resumed or not each.is_earlier)
        ]
        for entry in mine[:-count]:
            if entry.is_temporary:
                index.delete(entry.path)

    def _answer(self, failure: tuple[str, str] | None, request: float) -> None:
        global _answered
        self._saved_at = monotonic()
        if failure:
            notes.problem("failure", failure[0], f"{failure[1]} Earlier checkpoints are untouched.")
        if self._is_leader and request > _answered:
            _answered = request
            notes.write("answered", int(request))

    def _fail(self, failure: tuple[str, str] | None) -> None:
        """The ranks have not agreed on a step."""
        self._answer(failure, stats.values[stats.SAVE_ASKED])
        if not failure or self._ranks.is_stopping():
            stats.values[stats.CAN_SAVE] = 0

    def _close_for_stop(self, handler: Any, *, is_saved: bool) -> None:
        """Any further step would be lost, and returning would look like the end of training."""
        handler = signal.getsignal(signal.SIGTERM) if handler is None else handler
        received: list[object] = []
        try:
            if is_saved:
                signal.signal(
                    signal.SIGTERM, (lambda *_: received.append(1)) if callable(handler) else signal.SIG_DFL
                )
        except ValueError:
            pass  # not the main thread, which will get the signal
        self.close()
        while is_saved and not received:
            sleep(0.05)
        if received:  # the script has its own handler
            signal.signal(signal.SIGTERM, handler)
            signal.raise_signal(signal.SIGTERM)
