"""The one interface of all pool providers.

It serves a controller that records its intent first and may be killed at any point. A call makes a
few bounded requests and never waits for an operation to end. It can be repeated any number of times
with the same request ID, with or without the last handle; only a write that must never be repeated
waits for its handle to come back. Trouble is returned, never raised.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import (
    UNANSWERED,
    InProgress,
    Inventory,
    Outcome,
    PoolCause,
    Refused,
    RetryAfter,
)

MAX_HANDLE = 512

_CALL_TIMEOUT = 60.0
_Answer = TypeVar("_Answer")
_AUTOSCALER_TAINTS = ("DeletionCandidateOfClusterAutoscaler", "ToBeDeletedByClusterAutoscaler")


@dataclass(frozen=True, slots=True)
class Machine:
    """Store it with the intent: the Node may go before its removal is confirmed."""

    node: str
    provider_id: str = ""
    system_uuid: str = ""


@dataclass(frozen=True, slots=True)
class PoolRequest:
    id: str  # unique to one intent, and stored before the first call
    handle: str = ""  # from the last InProgress


class ProviderError(Exception):
    """A call could not find out where things stand. What it did find out, it returns."""

    def __init__(self, answer: RetryAfter | Refused, *, maybe_written: bool = False) -> None:
        super().__init__(answer.message)
        self.answer = answer
        self.maybe_written = maybe_written


def owned_by(owner: str) -> Refused:
    return Refused(
        PoolCause.AUTOSCALED,
        f"{owner} owns this pool, and two scalers would undo each other's work. "
        "Set `pool.autoscaler: {}`, or turn the other off for this pool.",
    )


class PoolClient(ABC):
    """Providers implement the underscored methods, from which they may raise Setback."""

    _nodes: Sequence[Node] = ()  # as of the last `inspect`; they only ever add reasons to hold back

    async def inspect(self, nodes: Sequence[Node]) -> Inventory | RetryAfter | Refused:
        """The pool as its platform sees it, set against the nodes that the monitor selects."""
        self._nodes = nodes
        try:
            inventory = await _in_time(self._inspect(nodes))
        except ProviderError as setback:
            return setback.answer
        return replace(inventory, owner=inventory.owner or _marked_owner(nodes))

    async def check(self, machine: Machine) -> RetryAfter | Refused | None:
        """Why `remove` would not get through. Asked before a drain, and changes nothing."""
        try:
            await _in_time(self._check(machine))
        except ProviderError as setback:
            return setback.answer
        return None

    async def remove(self, machine: Machine, request: PoolRequest) -> Outcome:
        """Powers off or deletes that one machine."""
        return await _outcome(self._remove(machine, request), request)

    async def power_on(self, machine: Machine, request: PoolRequest) -> Outcome:
        """For pools that keep their Nodes."""
        return await _outcome(self._power_on(machine, request), request)

    async def grow(self, size: int, request: PoolRequest) -> Outcome:
        """For pools that delete VMs: raises `Inventory.size` to `size`, and never lowers it."""
        return await _outcome(self._grow(size, request), request)

    async def withdraw_order(self) -> RetryAfter | Refused | None:
        """One step towards taking back `Inventory.failed_order`. It removes no machine that has run."""
        try:
            return await _in_time(self._withdraw_order())
        except ProviderError as setback:
            return setback.answer

    @abstractmethod
    async def _inspect(self, nodes: Sequence[Node]) -> Inventory: ...

    @abstractmethod
    async def _remove(self, machine: Machine, request: PoolRequest) -> Outcome: ...

    async def _check(self, machine: Machine) -> None:
        return None

    async def _withdraw_order(self) -> RetryAfter | Refused | None:
        return None

    async def _power_on(self, machine: Machine, request: PoolRequest) -> Outcome:
        return Refused(PoolCause.MISCONFIGURED, f"This kind of pool cannot power {machine.node} on by name.")

    async def _grow(self, size: int, request: PoolRequest) -> Outcome:
        return Refused(PoolCause.MISCONFIGURED, "This kind of pool cannot create machines.")


async def _outcome(step: Awaitable[Outcome], request: PoolRequest) -> Outcome:
    try:
        return await _in_time(step)
    except ProviderError as setback:
        answer = setback.answer
        if isinstance(answer, Refused):
            # Losing sight of an operation does not end it: Refused would uncordon a machine that is going.
            return RetryAfter(answer.cause, answer.message, 60) if request.handle else answer
        if setback.maybe_written and not request.handle:
            return InProgress(UNANSWERED, answer.message, answer.seconds)
        return answer


async def _in_time(step: Awaitable[_Answer]) -> _Answer:
    try:
        async with asyncio.timeout(_CALL_TIMEOUT):
            return await step
    except TimeoutError:
        late = RetryAfter(
            PoolCause.UNREACHABLE, f"The pool's API took more than {_CALL_TIMEOUT:g} s to answer."
        )
        raise ProviderError(late, maybe_written=True) from None


def _marked_owner(nodes: Sequence[Node]) -> str:
    if any("karpenter.sh/nodepool" in node.meta.labels for node in nodes):
        return "Karpenter"
    if any(taint.key in _AUTOSCALER_TAINTS for node in nodes for taint in node.taints):
        return "Cluster Autoscaler"
    return ""
