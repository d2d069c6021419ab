"""Conditions and Events: how a decision explains itself."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from trainwarden.api.base import Condition, printable
from trainwarden.api.job_reasons import EndReason, JobCondition, JobReason
from trainwarden.api.monitor_reasons import (
    ActionReason,
    MetricsReason,
    MonitorCondition,
    PoolCause,
    ReadyReason,
)
from trainwarden.model.cluster import Pod
from trainwarden.protocol.saving import SavingReason

Reason = JobReason | EndReason | SavingReason | MetricsReason | ReadyReason | ActionReason | PoolCause

_STATUSES: dict[bool | None, Literal["True", "False", "Unknown"]] = {
    True: "True",
    False: "False",
    None: "Unknown",
}


@dataclass(frozen=True, slots=True)
class Event:
    """An Event to post."""

    reason: Reason
    message: str
    warning: bool = False


@dataclass(frozen=True, slots=True)
class ConditionUpdate:
    """A condition before it has a time. `holds` is None for Unknown."""

    type: JobCondition | MonitorCondition
    holds: bool | None
    reason: Reason
    message: str = ""


def updated_conditions(
    previous: Iterable[Condition], updates: Iterable[ConditionUpdate], generation: int, now: float
) -> list[Condition]:
    """Conditions without an update stay as they are; a time moves only when its status flips."""
    conditions = {condition.type: condition for condition in previous}
    for update in updates:
        status, before = _STATUSES[update.holds], conditions.get(update.type)
        conditions[update.type] = Condition(
            type=update.type,
            status=status,
            reason=update.reason,
            message=printable(update.message),
            last_transition_time=before.last_transition_time if before and before.status == status else now,
            observed_generation=generation,
        )
    return list(conditions.values())


def pod_name(pod: Pod) -> str:
    return "/".join(pod.meta.key)


def count_of(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
