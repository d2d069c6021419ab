"""The one interface of all pool providers.

It serves a controller that stores its intent first and may be killed at any point. A call makes a
few bounded requests and never waits for an operation to end. It can be repeated any number of times
with the same request ID, with or without the last handle; only a write that must never be repeated
waits for its handle to come back. Errors are returned, never raised.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.secrets import CredentialError
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import UNANSWERED, InProgress, Inventory, Outcome, Refused, RetryAfter

MAX_HANDLE = 512

_CALL_TIMEOUT = 60.0
_Result = TypeVar("_Result")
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
    """A call could not find out the operation's state. A known failure is returned instead."""

    def __init__(self, problem: RetryAfter | Refused, *, maybe_written: bool = False) -> None:
        super().__init__(problem.message)
        self.problem = problem
        self.maybe_written = maybe_written


def misconfigured(message: str) -> ProviderError:
    return ProviderError(Refused(PoolCause.MISCONFIGURED, message))


def owned_by(owner: str) -> Refused:
    return Refused(
        PoolCause.AUTOSCALED,
        f"{owner} owns this pool, and two scalers would undo each other's work. "
        "Set `pool.autoscaler: {}`, or turn the other off for this pool.",
    )


class PoolClient(ABC):
    """Providers implement the underscored methods, which may raise ProviderError or CredentialError."""

    _nodes: Sequence[Node] = ()  # as of the last `inspect`; used only to find reasons not to act

    async def inspect(self, nodes: Sequence[Node]) -> Inventory | RetryAfter | Refused:
        """The pool as its platform sees it, compared with the nodes that the monitor selects."""
        self._nodes = nodes
        inventory = await _or_problem(self._inspect(nodes))
        if not isinstance(inventory, Inventory):
            return inventory
        return replace(inventory, owner=inventory.owner or _autoscaler_of(nodes))

    async def check(self, machine: Machine) -> RetryAfter | Refused | None:
        """Why `remove` would fail. Called before a drain, and changes nothing."""
        return await _or_problem(self._check(machine))

    async def remove(self, machine: Machine, request: PoolRequest) -> Outcome:
        """Powers off or deletes that one machine."""
        return await _outcome(self._remove(machine, request), request)

    async def power_on(self, machine: Machine, request: PoolRequest) -> Outcome:
        """For pools that keep their Nodes."""
        return await _outcome(self._power_on(machine, request), request)

    async def grow(self, size: int, request: PoolRequest) -> Outcome:
        """For pools that delete VMs: raises `Inventory.size` to `size`, and never lowers it."""
        return await _outcome(self._grow(size, request), request)

    async def cancel_growth(self) -> RetryAfter | Refused | None:
        """One step towards cancelling `Inventory.failed_growth`. It removes no machine that has run."""
        return await _or_problem(self._cancel_growth())

    @abstractmethod
    async def _inspect(self, nodes: Sequence[Node]) -> Inventory: ...

    @abstractmethod
    async def _remove(self, machine: Machine, request: PoolRequest) -> Outcome: ...

    async def _check(self, machine: Machine) -> None:
        return None

    async def _cancel_growth(self) -> RetryAfter | Refused | None:
        return None

    async def _power_on(self, machine: Machine, request: PoolRequest) -> Outcome:
        return Refused(PoolCause.MISCONFIGURED, f"This kind of pool cannot power {machine.node} on by name.")

    async def _grow(self, size: int, request: PoolRequest) -> Outcome:
        return Refused(PoolCause.MISCONFIGURED, "This kind of pool cannot create machines.")


async def _or_problem(step: Awaitable[_Result]) -> _Result | RetryAfter | Refused:
    try:
        return await _call(step)
    except ProviderError as error:
        return error.problem


async def _outcome(step: Awaitable[Outcome], request: PoolRequest) -> Outcome:
    try:
        return await _call(step)
    except ProviderError as error:
        problem = error.problem
        if isinstance(problem, Refused):
            # The operation may still be running, and Refused would uncordon a machine that is going.
            return RetryAfter(problem.cause, problem.message, 60) if request.handle else problem
        if error.maybe_written and not request.handle:
            return InProgress(UNANSWERED, problem.message, problem.seconds)
        return problem


async def _call(step: Awaitable[_Result]) -> _Result:
    """Every failure becomes a ProviderError."""
    try:
        async with asyncio.timeout(_CALL_TIMEOUT):
            return await step
    except TimeoutError:
        message = f"The pool's API took more than {_CALL_TIMEOUT:g} s to answer."
        raise ProviderError(RetryAfter(PoolCause.UNREACHABLE, message), maybe_written=True) from None
    except CredentialError as error:
        if error.retryable:
            raise ProviderError(RetryAfter(PoolCause.UNREACHABLE, str(error))) from None
        raise misconfigured(str(error)) from None


def _autoscaler_of(nodes: Sequence[Node]) -> str:
    if any("karpenter.sh/nodepool" in node.meta.labels for node in nodes):
        return "Karpenter"
    if any(taint.key in _AUTOSCALER_TAINTS for node in nodes for taint in node.taints):
        return "Cluster Autoscaler"
    return ""
