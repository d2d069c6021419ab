"""Lets any rank make all ranks save at the same step, with no collective in the steps in between.

A thread of each rank watches the process group's store. When a save is asked for, each promises not to pass
its next chance to save. The latest of those is the one that all take.
"""

from __future__ import annotations

import _thread
import json
from contextlib import suppress
from time import monotonic, sleep

from .. import notes, stats, watcher
from . import index

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

_POLL_SECONDS = 0.2
_POLLS_A_SECOND = 1000  # of all ranks together
_WAIT_SECONDS = 0.01
_ANSWER_SECONDS = 30
_NO_SAVE, _UNDECIDED = 0, -1
_GIVEN_UP, _ENDED = "given up", "ended"


class SingleRank:
    """The agreement of a job with one process, which has nobody to ask."""

    def __init__(self, wants_save: Callable[[], bool]) -> None:
        self._wants_save = wants_save

    def start(self) -> None:
        """At the first step."""

    def close(self) -> None:
        """After the last."""

    def is_due(self) -> bool:
        """At each chance to save, of which every rank has the same number."""
        return self._wants_save()

    def end_round(self) -> None:
        """After the save."""

    def is_stopping(self) -> bool:
        return bool(stats.values[stats.STOP_ASKED])

    def share(self, name: str, value: Any) -> Any:
        """Rank 0's value."""
        return value

    def report(self, name: str, failure: tuple[str, str] | None) -> None:
        """Tells rank 0 that this rank has written its part."""

    def collect(self, name: str) -> tuple[str, str] | None:
        """On rank 0: waits for those reports."""
        return None


class Agreement(SingleRank):
    def __init__(
        self,
        wants_save: Callable[[], bool],
        on_failure: Callable[[tuple[str, str] | None], None],
        store: Any,
        rank: int,
        world: int,
    ) -> None:
        super().__init__(wants_save)
        self._on_failure, self._store, self._rank, self._world = on_failure, store, rank, world
        self._round = self._chances = 0
        self._target = _NO_SAVE
        self._is_closed = False
        self._listening = _thread.allocate_lock()
        self._pause = max(_WAIT_SECONDS, world / _POLLS_A_SECOND / 4)

    def start(self) -> None:
        self._listening.acquire()
        _thread.start_new_thread(self._listen, ())

    def close(self) -> None:
        self._is_closed = True
        with suppress(RuntimeError):  # rank 0 has ended, and the store with it
            self._store.set("closed", "1")
        # A thread that is in PyTorch when Python exits aborts the process.
        self._listening.acquire(timeout=2)

    def is_due(self) -> bool:
        self._chances += 1
        while self._target == _UNDECIDED:
            sleep(_WAIT_SECONDS)
        return self._target == self._chances

    def end_round(self) -> None:
        self._round += 1
        self._target = _NO_SAVE

    def is_stopping(self) -> bool:
        return super().is_stopping() or self._store.check(["stop"])

    def share(self, name: str, value: Any) -> Any:
        if self._rank:
            value = json.loads(self._store.get(name))
            self._store.add(f"{name}/read", 1)
            return value
        self._store.set(name, json.dumps(value))
        # The store may end with this process.
        self._wait(lambda: self._store.add(f"{name}/read", 0) >= self._world - 1, 1)
        return value

    def report(self, name: str, failure: tuple[str, str] | None) -> None:
        if failure:
            self._store.set(f"{name}/failure", f"{failure[0]} On rank {self._rank}: {failure[1]}")
        self._answer(name)

    def collect(self, name: str) -> tuple[str, str] | None:
        def have_all() -> bool:
            return bool(self._store.add(f"{name}/answers", 0) >= self._world)

        self._answer(name)
        self._wait(lambda: have_all() or self._store.check(["closed"]), index.SAVE_TIMEOUT)
        if self._store.check([f"{name}/failure"]):
            reason, _, message = self._store.get(f"{name}/failure").decode().partition(" ")
            return reason, message
        if have_all():
            return None
        late = self._missing_ranks(name)
        message = f"A save was given up, as {late} did not finish it within checkpoints.saveTimeout."
        return notes.SAVE_TIMED_OUT, message

    def _listen(self) -> None:
        try:
            watcher.block_signals()
            poll_at = 0.0
            while not self._is_closed:
                sleep(_POLL_SECONDS / 4)
                is_stopping = bool(stats.values[stats.STOP_ASKED])
                if is_stopping:
                    self._store.set("stop", "1")
                if self._target != _NO_SAVE:
                    continue
                asked = f"{self._round}/asked"
                if is_stopping or self._wants_save():
                    self._store.set(asked, "1")
                elif monotonic() < poll_at:
                    continue
                poll_at = monotonic() + max(_POLL_SECONDS, self._world / _POLLS_A_SECOND)
                if self._store.check([asked]):
                    self._agree(str(self._round))
        except RuntimeError:  # the store is gone, so the job is ending
            self._target = _NO_SAVE
            stats.values[stats.CAN_SAVE] = 0
        finally:
            self._listening.release()

    def _agree(self, name: str) -> None:
        store, decision = self._store, f"{name}/decision"
        self._target = _UNDECIDED  # first, so that the chance which is promised cannot be passed
        promise, latest = self._chances + 1, ""
        while int(latest or 0) < promise:
            latest = store.compare_set(f"{name}/latest", latest, str(promise)).decode()
        if self._answer(name) == self._world:
            store.compare_set(decision, "", store.get(f"{name}/latest").decode())
        timeout = min(_ANSWER_SECONDS, index.SAVE_TIMEOUT / 2)
        is_over = self._wait(lambda: store.check([decision]) or store.check(["closed"]), timeout)
        outcome = store.compare_set(decision, "", _ENDED if is_over else _GIVEN_UP).decode()
        if outcome.isdecimal():
            self._target = int(outcome)
            return
        self.end_round()
        message = f"No save was made, as {self._missing_ranks(name)} did not answer within {timeout:g} s."
        self._on_failure((notes.RANK_SILENT, message) if outcome == _GIVEN_UP else None)
        self._is_closed = self._is_closed or outcome == _ENDED or self.is_stopping()

    def _answer(self, name: str) -> int:
        self._store.set(f"{name}/rank/{self._rank}", "1")
        return int(self._store.add(f"{name}/answers", 1))

    def _missing_ranks(self, name: str) -> str:
        ranks = [str(rank) for rank in range(self._world) if not self._store.check([f"{name}/rank/{rank}"])]
        more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
        return f"rank{'s' * (len(ranks) > 1)} {', '.join(ranks[:8])}{more}" if ranks else "a rank"

    def _wait(self, is_done: Callable[[], bool], seconds: float) -> bool:
        deadline = monotonic() + seconds
        while not is_done():
            if monotonic() > deadline:
                return False
            sleep(self._pause)
        return True
