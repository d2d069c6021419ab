"""The one interface of all pool providers.

It serves a controller that records its intent first and may be killed at any point. A call makes a
few bounded requests and never waits for an operation to end. It can be repeated any number of times
with the same request ID, with or without the last handle. Trouble is returned, never raised.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace

from trainwarden.api.cluster import Node
from trainwarden.api.pool_replies import Cause, Inventory, Outcome, Refused, RetryAfter

_AUTOSCALER_TAINTS = ("DeletionCandidateOfClusterAutoscaler", "ToBeDeletedByClusterAutoscaler")


@dataclass(frozen=True, slots=True)
class Machine:
    """Store both parts with the intent: the Node may go before its removal is confirmed."""

    node: str
    provider_id: str = ""


@dataclass(frozen=True, slots=True)
class Request:
    id: str  # unique to one intent, and stored before the first call
    handle: str = ""  # from the last InProgress


class Setback(Exception):
    """Ends a provider's call early with this answer."""

    def __init__(self, answer: RetryAfter | Refused) -> None:
        super().__init__(answer.message)
        self.answer = answer


def refusal(cause: Cause, message: str) -> Setback:
    return Setback(Refused(cause, message))


class Pool(ABC):
    """Providers implement the underscored methods, from which they may raise Setback."""

    async def inspect(self, nodes: Sequence[Node]) -> Inventory | RetryAfter | Refused:
        """The pool as its platform sees it, set against the nodes that the monitor selects."""
        try:
            inventory = await self._inspect(nodes)
        except Setback as setback:
            return setback.answer
        return replace(inventory, owner=inventory.owner or _marked_owner(nodes))

    async def remove(self, machine: Machine, request: Request) -> Outcome:
        """Powers off or deletes that one machine."""
        return await _answer(self._remove(machine, request))

    async def power_on(self, machine: Machine, request: Request) -> Outcome:
        """For pools that keep their Nodes."""
        return await _answer(self._power_on(machine, request))

    async def grow(self, size: int, request: Request) -> Outcome:
        """For pools that delete VMs: raises `Inventory.size` to `size`, and never lowers it."""
        return await _answer(self._grow(size, request))

    @abstractmethod
    async def _inspect(self, nodes: Sequence[Node]) -> Inventory: ...

    @abstractmethod
    async def _remove(self, machine: Machine, request: Request) -> Outcome: ...

    async def _power_on(self, machine: Machine, request: Request) -> Outcome:
        return Refused(Cause.MISCONFIGURED, f"This kind of pool cannot power {machine.node} on by name.")

    async def _grow(self, size: int, request: Request) -> Outcome:
        return Refused(Cause.MISCONFIGURED, "This kind of pool cannot create machines.")


async def _answer(step: Awaitable[Outcome]) -> Outcome:
    try:
        return await step
    except Setback as setback:
        return setback.answer


def _marked_owner(nodes: Sequence[Node]) -> str:
    if any("karpenter.sh/nodepool" in node.meta.labels for node in nodes):
        return "Karpenter"
    if any(taint.key in _AUTOSCALER_TAINTS for node in nodes for taint in node.taints):
        return "Cluster Autoscaler"
    return ""
