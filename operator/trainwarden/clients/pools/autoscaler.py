"""A pool whose nodes another autoscaler adds and removes."""

from collections.abc import Sequence

from trainwarden.api.cluster import Node
from trainwarden.api.pool_replies import Cause, Inventory, Outcome, Refused
from trainwarden.clients.pools.interface import Machine, Pool, Request

_OWNER = "Cluster Autoscaler or Karpenter"
_LEFT_TO_OWNER = Refused(
    Cause.AUTOSCALED, f"With `pool.autoscaler`, adding and removing nodes is left to {_OWNER}."
)


class AutoscalerPool(Pool):
    async def _inspect(self, nodes: Sequence[Node]) -> Inventory:
        return Inventory(len(nodes), owner=_OWNER)

    async def _remove(self, machine: Machine, request: Request) -> Outcome:
        return _LEFT_TO_OWNER

    async def _power_on(self, machine: Machine, request: Request) -> Outcome:
        return _LEFT_TO_OWNER

    async def _grow(self, size: int, request: Request) -> Outcome:
        return _LEFT_TO_OWNER
