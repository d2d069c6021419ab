"""A pool whose nodes another autoscaler adds and removes."""

from collections.abc import Sequence

from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.pools.interface import Machine, PoolClient, PoolRequest
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import Inventory, Outcome, Refused

_OWNER = "Cluster Autoscaler or Karpenter"
_LEFT_TO_OWNER = Refused(
    PoolCause.AUTOSCALED, f"With `pool.autoscaler`, adding and removing nodes is left to {_OWNER}."
)


class AutoscalerPool(PoolClient):
    async def _inspect(self, nodes: Sequence[Node]) -> Inventory:
        return Inventory(len(nodes), owner=_OWNER)

    async def _remove(self, machine: Machine, request: PoolRequest) -> Outcome:
        return _LEFT_TO_OWNER

    async def _power_on(self, machine: Machine, request: PoolRequest) -> Outcome:
        return _LEFT_TO_OWNER

    async def _grow(self, size: int, request: PoolRequest) -> Outcome:
        return _LEFT_TO_OWNER
