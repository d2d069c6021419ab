"""An AKS agent pool as Azure reports it, and what may safely be written back.

A PUT does more than set the count: AKS then works towards all that the pool was last asked to be. After
an upgrade that stopped, it drains and reimages the remaining nodes, whatever runs on them.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from trainwarden.api.base import Json, Model, printable
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.pools.interface import owned_by
from trainwarden.clients.pools.resource_manager import FAILED_STATES, SHORTAGES, ArmError
from trainwarden.clients.pools.transport import Endpoint, ServerError, nested
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import Refused, RetryAfter

OWNER = "AKS's cluster autoscaler"

_UPGRADE_OR_DRAIN = re.compile("upgrad|surge|reimag|nodeimage|node image|rollback|drain|evict", re.IGNORECASE)
_SCALE = ("virtualMachinesProfile", "scale")
_IMAGE_LABEL = "kubernetes.azure.com/node-image-version"
_UPGRADE_LABEL = "kubernetes.azure.com/upgrade-status"


class _SizeCount(Model):
    size: str = ""
    count: int = 0


class AgentPoolProperties(Model):
    provisioning_state: str
    count: int | None = None
    mode: str = "User"
    e_tag: str | None = None
    enable_auto_scaling: bool | None = None
    scale_down_mode: str | None = None
    orchestrator_version: str | None = None
    current_orchestrator_version: str | None = None
    node_image_version: str | None = None
    power: Annotated[str, nested("powerState", "code")] = "Running"
    manual_scale: Annotated[tuple[_SizeCount, ...] | None, nested(*_SCALE, "manual")] = None
    autoscale: Annotated[object, nested(*_SCALE, "autoscale")] = None
    virtual_machine_nodes_status: tuple[_SizeCount, ...] | None = None
    provisioning_error: Annotated[ArmError | None, nested("status", "provisioningError")] = None

    @property
    def counts(self) -> list[int]:
        """One for each VM size."""
        return [entry.count for entry in self.manual_scale] if self.manual_scale else [self.count or 0]

    @property
    def desired(self) -> int:
        return sum(self.counts)

    @property
    def deallocates(self) -> bool:
        return self.scale_down_mode == "Deallocate"

    @property
    def autoscaled(self) -> bool:
        return bool(self.enable_auto_scaling or self.autoscale)

    @property
    def failed(self) -> bool:
        return self.provisioning_state in FAILED_STATES

    @property
    def busy(self) -> bool:
        return not self.failed and self.provisioning_state != "Succeeded"

    @property
    def server_error(self) -> ServerError:
        return (self.provisioning_error or ArmError()).server_error


class AgentPool(Model):
    properties: AgentPoolProperties


class Vm(Model):
    name: str
    resource_id: Annotated[str, nested("properties", "resourceId")] = ""

    @property
    def key(self) -> str:
        """Azure's IDs ignore case, and its APIs disagree about it."""
        return f"azure://{self.resource_id}".lower()


@dataclass(frozen=True, slots=True)
class AgentPoolState:
    azure: Endpoint
    name: str
    pool: AgentPoolProperties
    content: bytes  # the pool as Azure sent it
    vms: Sequence[Vm]
    nodes: Sequence[Node]  # the monitor's
    unallocated: Sequence[Vm] = ()  # those of `vms` that Azure found no hardware for

    def find(self, provider_id: str) -> Vm | None:
        return next((vm for vm in self.vms if vm.key == provider_id.lower()), None)

    @property
    def size(self) -> int:
        desired, listed = self.pool.desired, len(self.vms) - len(self.unallocated)
        existing = min(desired, listed) if self.pool.deallocates else listed
        # The count stays raised after a failed scale-up.
        return existing if self.pool.failed else max(desired, existing)

    @property
    def blocker(self) -> RetryAfter | Refused | None:
        """Why no change may start now. A pool that may not grow must not shrink either."""
        pool = self.pool
        if pool.autoscaled:
            return owned_by(OWNER)
        if pool.busy:
            return RetryAfter(PoolCause.BUSY, f"Another operation is running on agent pool {self.name}.", 30)
        if pool.power == "Stopped":
            return Refused(PoolCause.MISCONFIGURED, f"Agent pool {self.name} is stopped. Start it.")
        fix = "When its nodes may be drained, run `az aks nodepool update` on it."
        if sign := self._sign_of_upgrade():
            return Refused(
                PoolCause.UPGRADE_UNFINISHED,
                f"Agent pool {self.name} has an unfinished upgrade or drain ({sign}), "
                f"which resizing it would resume. {fix}",
            )
        if pool.failed and not self._only_failed_to_grow():
            return Refused(
                PoolCause.FAILED,
                f"Agent pool {self.name} is {pool.provisioning_state} ({self._error()}), "
                f"and resizing it might resume an upgrade. {fix}",
            )
        return None

    @property
    def has_failed_growth(self) -> bool:
        """Whether a failed scale-up is left that can be rolled back."""
        return bool(self.unallocated or self.can_lower_count) and not self.blocker

    @property
    def can_lower_count(self) -> bool:
        return self._counts_to_keep() != self.pool.counts

    def resized(self, size: int) -> Json:
        """The body of a PUT that asks for `size`, or for the least that is safe if that is more."""
        counts = self._counts_to_keep()
        counts[0] += max(0, size - sum(counts))
        # The whole pool, since a PUT resets what it leaves out. But to name an image asks for a rollback.
        properties: Json = json.loads(self.content)["properties"]
        properties.pop("nodeImageVersion", None)
        if self.pool.manual_scale:
            entries = properties["virtualMachinesProfile"]["scale"]["manual"]
            for entry, count in zip(entries, counts, strict=True):
                entry["count"] = count
            properties.pop("count", None)
        else:
            properties["count"] = counts[0]
        return {"properties": properties}

    def _counts_to_keep(self) -> list[int]:
        """Without what a failed scale-up could not add. Any lower, and Azure would pick a VM to delete."""
        pool, listed = self.pool, len(self.vms)
        if not (pool.failed and pool.e_tag and pool.desired > listed) or self._vm_list_is_stale():
            return pool.counts
        if not pool.manual_scale or len(pool.manual_scale) == 1:
            return [listed]
        existing = {each.size.lower(): each.count for each in pool.virtual_machine_nodes_status or ()}
        counts = [existing.get(entry.size.lower(), 0) for entry in pool.manual_scale]
        return counts if sum(counts) == listed else pool.counts

    def _vm_list_is_stale(self) -> bool:
        keys = {vm.key for vm in self.vms}
        ids = (node.provider_id.lower() for node in self.nodes)
        return any(f"/aks-{self.name.lower()}-" in each and each not in keys for each in ids)

    def members(self, nodes: Sequence[Node]) -> list[Node]:
        keys = {vm.key for vm in self.vms}
        return [node for node in nodes if node.provider_id.lower() in keys]

    def _sign_of_upgrade(self) -> str:
        wanted, current = self.pool.orchestrator_version, self.pool.current_orchestrator_version
        # Asking for the same minor version again starts no upgrade to its latest patch.
        if wanted and current and not f"{current}.".startswith(f"{wanted}."):
            return self.azure.sanitize(f"from {current} to {wanted}")
        for node in self.members(self.nodes):
            if node.meta.labels.get(_UPGRADE_LABEL) == "Quarantined":
                return f"{node.name} is quarantined"
        return (
            self._error()
            if self.pool.failed and _UPGRADE_OR_DRAIN.search(self.pool.server_error.text)
            else ""
        )

    def _only_failed_to_grow(self) -> bool:
        pool = self.pool
        if pool.provisioning_state != "Failed" or (pool.desired < len(self.vms) and not pool.deallocates):
            return False
        if pool.server_error.text.startswith("Scale"):  # such as ScaleVMSSAgentPoolFailed
            return True
        # An upgrade's extra nodes can run into a shortage too.
        images = {node.meta.labels.get(_IMAGE_LABEL) for node in self.members(self.nodes)}
        images.add(pool.node_image_version)
        one_image = len({image.lower() for image in images if image}) <= 1
        return pool.server_error.cause in SHORTAGES and pool.desired > self.size and one_image

    def _error(self) -> str:
        return (
            printable(self.azure.sanitize(self.pool.server_error.text), 100).rstrip(".") or "no cause given"
        )
