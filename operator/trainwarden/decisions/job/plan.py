"""What a decision comes to, and the draft in which it is worked out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.meta import Meta
from trainwarden.api.names import Kind
from trainwarden.api.updating import updated
from trainwarden.decisions.job.snapshot import JobSnapshot
from trainwarden.decisions.placement.queue import PendingJob
from trainwarden.decisions.reporting import ConditionUpdate, Event
from trainwarden.protocol.commands import Command


class Child(Enum):
    CLAIM = auto()
    SERVICE = auto()
    JOB = auto()


@dataclass(frozen=True, slots=True)
class Deletion:
    kind: Kind
    meta: Meta
    force: bool = False


@dataclass(frozen=True, slots=True)
class KeptLogs:
    attempt: int
    pods: Mapping[int, Meta]  # by worker
    stop_seconds: int  # for how long they may yet write
    pods_go: bool


@dataclass
class JobPlan:
    """The status is written first. Every action follows from it, so a later pass would repeat them."""

    status: TrainingJobStatus
    notices: list[Event] = field(default_factory=list)
    contender: PendingJob | None = None
    wake: float | None = None
    # The attempt seems to be over: look again, with an inquest, before anything is recorded.
    wants_inquest: bool = False

    creations: list[Child] = field(default_factory=list)
    deletions: list[Deletion] = field(default_factory=list)
    commands: list[tuple[Meta, Command]] = field(default_factory=list)
    halts: list[Meta] = field(default_factory=list)  # pods to stop but keep, for their logs
    kept_logs: KeptLogs | None = None
    renumber: Meta | None = None  # a suspended Job whose next pods belong to a later attempt


class Draft:
    """A plan in the making. It changes nothing but itself."""

    def __init__(self, seen: JobSnapshot, spec: TrainingJobSpec, now: float) -> None:
        self.seen, self.spec, self.now = seen, spec, now
        self.meta = seen.job.meta
        self.plan = JobPlan(seen.job.status)
        self.findings: dict[str, ConditionUpdate] = {}

    @property
    def status(self) -> TrainingJobStatus:
        return self.plan.status

    def record(self, **changes: Any) -> None:
        self.plan.status = updated(self.status, **changes)

    def record_attempt(self, **changes: Any) -> None:
        self.record(current=updated(self.status.current, **changes))

    def learn(self, **changes: Any) -> None:
        self.record(learned=updated(self.status.learned, **changes))

    def find(
        self, kind: str, holds: bool | None, reason: str, message: str = "", *, warn: bool = False
    ) -> None:
        """Sets a condition. With `warn`, a new reason is also an Event."""
        before = self.status.condition(kind)
        self.findings[kind] = ConditionUpdate(kind, holds, reason, message)
        if warn and (before is None or before.reason != reason):
            self.tell(reason, message, warning=True)

    def tell(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.plan.notices.append(Event(reason, message, warning))

    def wake_in(self, seconds: float) -> None:
        self.plan.wake = max(0.0, seconds if self.plan.wake is None else min(seconds, self.plan.wake))

    def is_past(self, deadline: float) -> bool:
        """If not, sees to it that we look again then."""
        if self.now < deadline:
            self.wake_in(deadline - self.now)
        return self.now >= deadline
