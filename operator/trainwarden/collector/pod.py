"""Keeps the worker's state current: samples the pod, follows its attempts, and saves its counters."""

import dataclasses
import json
import time
from collections.abc import Sequence
from contextlib import suppress

from trainwarden.collector import progress
from trainwarden.collector.attempt import AttemptCounters, AttemptTracker
from trainwarden.collector.checkpoints import CheckpointWatcher
from trainwarden.collector.files import read_start, replace
from trainwarden.collector.links import LinkMeter
from trainwarden.collector.measurements import MeasurementTracker
from trainwarden.collector.notes import Notes
from trainwarden.collector.sample import Sample, SharedVolume
from trainwarden.collector.sockets import read_sockets
from trainwarden.collector.storage import StorageProbe
from trainwarden.collector.traffic import TrafficMeter
from trainwarden.protocol import layout
from trainwarden.protocol.measurements import MAX_REPORTED
from trainwarden.protocol.state import WorkerState


class PodFiles:
    def __init__(
        self,
        root: str,
        pod_uid: str,
        checkpoints: CheckpointWatcher | None,
        probes: Sequence[StorageProbe] = (),
    ) -> None:
        self._root, self._pod_uid, self._checkpoints = root, pod_uid, checkpoints
        self._volume, self._meter, self._probes = SharedVolume(root), TrafficMeter(), probes
        self._notes = Notes(root)
        self._saved: object = None
        self.measuring: MeasurementTracker
        self._attempt: AttemptTracker
        self._position: progress.Position
        self._load()
        self.state = WorkerState(pod_uid=pod_uid)

    @property
    def counters(self) -> AttemptCounters:
        return self._attempt.counters

    def reset(self) -> None:
        self._begin(AttemptCounters(began_at=time.monotonic()), progress.Position())

    def refresh(self) -> None:
        # The launcher clears the other files before it names a new attempt, so it is read first.
        launcher = self._volume.launcher()
        if launcher and (launcher.attempt, launcher.began_at) != (
            self.counters.attempt,
            self.counters.began_at,
        ):
            self._begin(
                AttemptCounters(attempt=launcher.attempt, began_at=launcher.began_at), progress.Position()
            )
        lines, self._position = progress.read_lines(f"{self._root}/{layout.PROGRESS_FILE}", self._position)
        rank_exits, (all_stats, reports) = self._volume.rank_exits(), self._volume.stats()
        sample = Sample(
            launcher=launcher,
            rank_exits=rank_exits,
            stats=all_stats,
            reports=reports,
            lines=lines,
            lines_age=time.time() - self._position.modified_ns / 1e9,
            changes=self._checkpoints.take_changes() if self._checkpoints else [],
            checkpoint_wait=self._checkpoints.wait(time.monotonic()) if self._checkpoints else 0,
            now=time.monotonic(),
        )
        self._notes.refresh()
        saving = self._notes.saving(sample.now) if launcher else None
        state = self._attempt.observe(sample)
        step = state.step
        if step and self.counters.step is None and saving and saving.resumed:
            step += saving.resumed.step or 0  # the hook counts only this attempt's
        self.state = dataclasses.replace(state, saving=saving, step=step)
        self.measuring.observe(sample, self.counters)
        self._save()

    def last_state(self) -> WorkerState:
        if self._checkpoints:
            self._checkpoints.scan_now(timeout=0.5)
        self.refresh()
        numbers = {each.name: each for each in (*self._notes.metrics(), *self.measuring.report().reported)}
        return dataclasses.replace(self.state, reported=tuple(numbers.values())[-MAX_REPORTED:])

    def _begin(self, counters: AttemptCounters, position: progress.Position) -> None:
        self._attempt, self._position = AttemptTracker(counters, self._pod_uid, time.monotonic()), position
        self.measuring = MeasurementTracker(self._meter, LinkMeter(read_sockets), self._probes)

    def _load(self) -> None:
        try:
            counters, position = json.loads(read_start(f"{self._root}/{layout.COLLECTOR_MEMORY}", 16384))
            self._begin(AttemptCounters(**counters), progress.Position(*position))
        except (ValueError, TypeError, RecursionError):
            self.reset()

    def _save(self) -> None:
        counters = json.dumps([vars(self.counters), self._position])
        if counters == self._saved:
            return
        with suppress(OSError):
            replace(f"{self._root}/{layout.COLLECTOR_MEMORY}", counters.encode())
            self._saved = counters
