"""What a decision about a TrainingJob returns: the new status, and typed actions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from trainwarden.api.job_reasons import JobCondition, JobReason
from trainwarden.api.job_spec import Checkpoints
from trainwarden.api.job_status import Placement, TrainingJobStatus
from trainwarden.api.meta import Meta
from trainwarden.api.names import Kind
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.decisions.placement.requests import PendingJob
from trainwarden.decisions.reporting import ConditionUpdate, Event
from trainwarden.model.cluster import Pod
from trainwarden.protocol.commands import Command
from trainwarden.protocol.saving import SavingReason


@dataclass(frozen=True)
class WorkerCommand:
    worker: Worker  # one that has a pod
    command: Command  # all that is wanted of the pod, since it replaces the last command


class StopWorker(WorkerCommand):
    """Have the launcher end the last attempt's processes."""


class StartWorker(WorkerCommand):
    """Have the launcher run the present attempt."""


class SaveCheckpoint(WorkerCommand):
    """Have the ranks save, and train on."""


class DumpStacks(WorkerCommand):
    """Have the launcher write every rank's stack to the pod's log."""


@dataclass(frozen=True)
class TerminatePod:
    pod: Meta  # it is not deleted, so that its log stays


@dataclass(frozen=True)
class RemoveGate:
    pod: Pod
    gate: str


@dataclass(frozen=True)
class KeepLogs:
    attempt: int
    pods: Mapping[int, Meta]  # by worker
    stop_seconds: int  # for how long they may yet write
    pods_go: bool  # they are about to be stopped or deleted, so their logs are read first


@dataclass(frozen=True)
class CreateClaim:
    checkpoints: Checkpoints


class CreateService:
    """Create the headless Service that gives the workers their host names."""


@dataclass(frozen=True)
class CreateJob:
    placement: Placement


@dataclass(frozen=True)
class CreateClaimTemplate:
    placement: Placement  # one whose pods claim their GPUs


@dataclass(frozen=True)
class SetJobAttempt:
    batch_job: Meta  # a suspended one, whose next pods belong to a later attempt
    attempt: int


@dataclass(frozen=True)
class DeleteObject:
    kind: Kind
    meta: Meta
    force: bool = False


@dataclass(frozen=True)
class SetCondition(ConditionUpdate):
    """The last of each type is what `decide` puts in the status."""

    type: JobCondition
    reason: JobReason | SavingReason
    warn: bool = False  # if the reason is new, also emit a Warning Event


class ReadFailureDetails:
    """The attempt seems to be over. Drop this decision, read the pods' logs, and decide again."""


@dataclass(frozen=True)
class QueueForGpus:
    pending_job: PendingJob | None  # the last one counts; None leaves the queue


@dataclass(frozen=True)
class RequeueAfter:
    seconds: float


@dataclass(frozen=True)
class RequeueAt:
    deadline: float  # ignored if it has passed, or is infinite


Create = CreateClaim | CreateService | CreateClaimTemplate | CreateJob
Change = WorkerCommand | TerminatePod | RemoveGate | SetJobAttempt | DeleteObject
ControllerAction = SetCondition | Event | ReadFailureDetails | QueueForGpus | RequeueAfter | RequeueAt
Action = KeepLogs | Change | Create | ControllerAction

A = TypeVar("A")
P = ParamSpec("P")


class Decision(NamedTuple):
    """The status is written first, so that a crash before the actions loses no restart or deletion."""

    status: TrainingJobStatus
    actions: Sequence[Action] = ()

    def plus(self, *actions: Action) -> "Decision":
        return Decision(self.status, (*self.actions, *actions))

    def then(
        self, step: Callable[Concatenate[TrainingJobStatus, P], "Decision"], *args: P.args, **kwargs: P.kwargs
    ) -> "Decision":
        """Gives the new status to the next step, and returns that step's status with the actions of both."""
        status, actions = step(self.status, *args, **kwargs)
        return Decision(status, (*self.actions, *actions))

    def all_of(self, kind: type[A]) -> list[A]:
        return [action for action in self.actions if isinstance(action, kind)]

    def sets(self, condition: JobCondition) -> bool:
        return any(each.type is condition for each in self.all_of(SetCondition))

    @property
    def pending_job(self) -> PendingJob | None:
        return next((each.pending_job for each in reversed(self.all_of(QueueForGpus))), None)

    def requeue_after(self, now: float) -> float | None:
        delays = [each.deadline - now for each in self.all_of(RequeueAt) if now < each.deadline < math.inf]
        return min(delays + [each.seconds for each in self.all_of(RequeueAfter)], default=None)


def unscheduled(reason: JobReason, message: str = "", *, warn: bool = False) -> SetCondition:
    return SetCondition(JobCondition.SCHEDULED, False, reason, message, warn)


def progressing(holds: bool | None, reason: JobReason, message: str = "", warn: bool = False) -> SetCondition:
    return SetCondition(JobCondition.PROGRESSING, holds, reason, message, warn)
