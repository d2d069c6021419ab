"""Follows the readings of loss, gradient norm and learning rate. No I/O and no clock of its own."""

import math
from dataclasses import dataclass, replace

from trainwarden.collector.sample import Sample
from trainwarden.protocol.measurements import MAX_LOSSES, MAX_REPORTED, LossPoint, Measurements, finite
from trainwarden.protocol.shared_files import ProcessStats

_EXPLOSION = 100  # times the first loss, or times 1 if that was smaller
_NO_RATE = 1e-9  # a step this small is lost in the rounding of a 32-bit weight


@dataclass(slots=True)
class _Streak:
    """Consecutive readings that meet a condition."""

    began_at: float | None = None
    seconds: float = 0

    def note(self, holds: bool, now: float) -> None:
        if not holds:
            self.began_at, self.seconds = None, 0
        elif self.began_at is None:
            self.began_at = now
        else:
            self.seconds = now - self.began_at


@dataclass(slots=True)
class _Source:
    """One quantity. Once the script has reported it, the hook's readings are ignored."""

    latest: float | None = None
    is_own: bool = False
    hook_readings: float = 0

    def new_values(self, own: list[float | None], hook_readings: float, hook_value: float) -> list[float]:
        values = [value for value in own if value is not None]
        self.is_own |= bool(values)
        if not self.is_own and hook_readings not in (0, self.hook_readings):
            values, self.hook_readings = [hook_value], hook_readings
        self.latest = values[-1] if values else self.latest
        return values


class ModelTracker:
    def __init__(self) -> None:
        self.non_finite_readings = 0
        self.reported: dict[str, float] = {}
        self._loss, self._gradient, self._rate = _Source(), _Source(), _Source()
        self._first_loss: float | None = None
        self._bad_loss, self._bad_gradient = _Streak(), _Streak()
        self._exploded, self._same_loss, self._no_rate = _Streak(), _Streak(), _Streak()
        self._points: list[LossPoint] = []
        self._latest_point: LossPoint | None = None
        self._stride, self._offered = 1, 0

    @property
    def gradient_norm(self) -> float | None:
        return self._gradient.latest

    @property
    def learning_rate(self) -> float | None:
        return self._rate.latest

    @property
    def losses(self) -> tuple[LossPoint, ...]:
        is_kept = not self._latest_point or self._latest_point is self._points[-1]
        return (*self._points, *([] if is_kept or not self._latest_point else [self._latest_point]))

    def observe(self, sample: Sample, step: int) -> None:
        lines, now = sample.lines, sample.now
        trainers = (stats for stats in sample.stats.values() if stats.steps or stats.backward_steps)
        hook = (
            min(trainers, key=lambda stats: (not stats.loss_readings, stats.rank), default=None)
            or ProcessStats()
        )

        previous, was_own = self._loss.latest, self._loss.is_own
        losses = self._loss.new_values([line.loss for line in lines], hook.loss_readings, hook.loss)
        if self._loss.is_own != was_own:  # the script's loss may be on another scale than the hook's
            self._first_loss, self._points, self._stride, self._offered = None, [], 1, 0
        for loss in losses:
            self._note_loss(loss, previous, now)
            previous = loss
        if losses:
            self._plot(LossPoint(step, finite(losses[-1])))

        own = [line.gradient_norm for line in lines]
        for norm in self._gradient.new_values(own, hook.gradient_readings, hook.gradient_norm):
            self.non_finite_readings += not math.isfinite(norm)
            self._bad_gradient.note(not math.isfinite(norm), now)
        own = [line.learning_rate for line in lines]
        for rate in self._rate.new_values(own, hook.rate_readings, hook.learning_rate):
            self._no_rate.note(abs(rate) < _NO_RATE, now)
        for name, value in (pair for line in lines for pair in line.reported):
            if name in self.reported or len(self.reported) < MAX_REPORTED:
                self.reported[name] = value

    def add_to(self, measurements: Measurements) -> Measurements:
        norm, rate = finite(self.gradient_norm), finite(self.learning_rate)
        return replace(
            measurements,
            loss=finite(self._loss.latest),
            first_loss=self._first_loss,
            gradient_norm=None if norm is None else abs(norm),
            learning_rate=None if rate is None else abs(rate),
            non_finite_readings=self.non_finite_readings,
            non_finite_for=max(self._bad_loss.seconds, self._bad_gradient.seconds),
            exploded_for=self._exploded.seconds,
            no_updates_for=self._no_rate.seconds,
            same_loss_for=self._same_loss.seconds,
        )

    def _note_loss(self, loss: float, previous: float | None, now: float) -> None:
        if self._first_loss is None:
            self._first_loss = finite(loss)
        self.non_finite_readings += not math.isfinite(loss)
        self._bad_loss.note(not math.isfinite(loss), now)
        self._exploded.note(loss > _EXPLOSION * max(1, abs(self._first_loss or 0)), now)
        if loss != previous:
            self._same_loss.note(False, now)
        self._same_loss.note(math.isfinite(loss), now)

    def _plot(self, point: LossPoint) -> None:
        if self._offered % self._stride == 0:
            self._points.append(point)
        self._offered, self._latest_point = self._offered + 1, point
        if len(self._points) >= MAX_LOSSES:
            self._points, self._stride = self._points[::2], self._stride * 2
