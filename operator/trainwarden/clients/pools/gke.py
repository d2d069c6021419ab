"""GKE Standard node pools. GKE's own API cannot remove one node, so this works on the instance groups."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from trainwarden.api.base import Model
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.pools import Gke
from trainwarden.clients.identity import Identity
from trainwarden.clients.pools.compute_engine import (
    ComputeOperation,
    InstanceGroup,
    ManagedInstance,
    instance_exists,
    parse_google_error,
)
from trainwarden.clients.pools.credentials import cloud_endpoint
from trainwarden.clients.pools.interface import Machine, PoolClient, PoolRequest, ProviderError, owned_by
from trainwarden.clients.pools.transport import Endpoint, ServerError, nested
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import Done, InProgress, Inventory, Outcome, Refused, RetryAfter

_OWNER = "GKE's cluster autoscaler"
_PROVIDER_ID = re.compile(r"gce://([a-z0-9][-a-z0-9.:]*)/([-a-z0-9]+)/([-a-z0-9]+)")
# A handle is the position of a group among those to try, and the name of an operation on it.
_HANDLE = re.compile(r"([0-9]{1,3})/([-\w]*)")
_BLUE_GREEN = ("updateInfo", "blueGreenInfo")
_FIXES = {
    PoolCause.MISCONFIGURED: "Check `pool.gke`.",
    PoolCause.QUOTA: "Raise the project's quota in that region, or lower `pool.maxNodes`.",
    PoolCause.STOCK_OUT: "Add zones to the node pool, or use a reservation.",
    PoolCause.FAILED: "See the instance group's errors in the Google Cloud console.",
}


class _NodePool(Model):
    status: str
    instance_group_urls: tuple[str, ...] = ()
    autoscaled: Annotated[bool, nested("autoscaling", "enabled")] = False
    blue_urls: Annotated[tuple[str, ...], nested(*_BLUE_GREEN, "blueInstanceGroupUrls")] = ()
    green_urls: Annotated[tuple[str, ...], nested(*_BLUE_GREEN, "greenInstanceGroupUrls")] = ()


@dataclass(frozen=True, slots=True)
class _PoolState:
    name: str
    pool: _NodePool
    compute: Endpoint
    groups: list[InstanceGroup]

    @property
    def blocker(self) -> RetryAfter | Refused | None:
        """Why no change may start now."""
        if self.pool.autoscaled:
            return owned_by(_OWNER)
        if self.pool.status in ("PROVISIONING", "RECONCILING", "STOPPING"):
            return RetryAfter(PoolCause.BUSY, f"Node pool {self.name} is {self.pool.status}.", 30)
        if self._has_blue_and_green:
            # A new VM might join the half that GKE is going to drain and delete.
            return Refused(
                PoolCause.UPGRADE_UNFINISHED,
                f"Node pool {self.name} is in the middle of a blue-green upgrade. "
                "Complete it, or roll it back.",
            )
        return None

    @property
    def removal_blocker(self) -> RetryAfter | Refused | None:
        if self.pool.status == "ERROR" and not self.blocker:
            return Refused(
                PoolCause.FAILED,
                f"Node pool {self.name} is in the state ERROR, so a deleted node might not come back. "
                "Repair it: `gcloud container node-pools describe` shows the cause.",
            )
        return self.blocker

    @property
    def _has_blue_and_green(self) -> bool:
        return all(
            any(InstanceGroup.at(self.compute, url) in self.groups for url in urls)
            for urls in (self.pool.blue_urls, self.pool.green_urls)
        )

    def groups_in(self, project: str, zone: str) -> list[InstanceGroup]:
        return [group for group in self.groups if (group.project, group.zone) == (project, zone)]

    async def find(self, project: str, zone: str, name: str) -> tuple[InstanceGroup, ManagedInstance] | None:
        for group in self.groups_in(project, zone):
            if member := next((each for each in await group.members() if each.name == name), None):
                return group, member
        return None


class GkePool(PoolClient):
    def __init__(self, settings: Gke, identity: Identity, gke_url: str, compute_url: str) -> None:
        self._settings = settings
        self._identity = identity
        self._gke_url = gke_url
        self._compute_url = compute_url

    async def _inspect(self, nodes: Sequence[Node]) -> Inventory:
        state = await self._read()
        members = {g.provider_id(member): member for g in state.groups for member in await g.members()}
        staying = {provider_id for provider_id, member in members.items() if not member.leaving}
        return Inventory(
            size=len(staying),
            starting=len(staying - {node.provider_id for node in nodes}),
            owner=_OWNER if state.pool.autoscaled else "",
            non_members=frozenset(node.name for node in nodes if node.provider_id not in members),
        )

    async def _check(self, machine: Machine) -> None:
        state = await self._read()
        match = _PROVIDER_ID.fullmatch(machine.provider_id)
        if match is None or await state.find(*match.groups()) is None:
            raise ProviderError(self._not_a_member(machine))
        if state.removal_blocker:
            raise ProviderError(state.removal_blocker)

    async def _remove(self, machine: Machine, request: PoolRequest) -> Outcome:
        if (match := _PROVIDER_ID.fullmatch(machine.provider_id)) is None:
            return self._not_a_member(machine)
        project, zone, name = match.groups()
        state = await self._read()
        if (found := await state.find(project, zone, name)) is None:
            ours = state.groups_in(project, zone)
            gone = ours and not await instance_exists(state.compute, project, zone, name)
            return Done() if gone else self._not_a_member(machine)

        group, member = found
        waiting = f"Waiting for Compute Engine to delete {name}."
        if member.leaving:
            return InProgress(request.handle or "0/", waiting)
        _, operation_name = _parse_handle(request.handle)
        operation = await group.operation(operation_name) if operation_name else None
        if operation is None:
            started = state.removal_blocker or await group.delete([name], request.id)
            if not isinstance(started, ComputeOperation):
                return started
            operation = started
        if operation.error:
            return state.compute.failure(f"Deleting {name} failed", operation.error.server_error)
        # DONE means only that the deletion is scheduled.
        return InProgress(f"0/{operation.name}", waiting)

    async def _grow(self, size: int, request: PoolRequest) -> Outcome:
        """Creates all missing VMs in one zone, and after a stock-out in the next.

        The order of the zones and the names of the VMs follow from the request's ID alone, so a repeat
        finds what an earlier try created.
        """
        state = await self._read()
        groups = sorted(state.groups, key=lambda group: _digest(request.id, group.zone, group.name))
        position, operation_name = _parse_handle(request.handle)
        if position >= len(groups):
            return Refused(PoolCause.MISCONFIGURED, f"Node pool {state.name} has no zone left to grow in.")
        # Read before the members, so that they are no older than its status.
        operation = await groups[position].operation(operation_name) if operation_name else None
        scale_ups = [await _ScaleUp.read(group, request.id, size) for group in groups]
        if (latest := max((i for i, each in enumerate(scale_ups) if each.members), default=0)) > position:
            position, operation = latest, None
        scale_up = scale_ups[position]
        zone = scale_up.group.zone

        if operation is None and not scale_up.members:
            missing = size - sum(each.group_size for each in scale_ups)
            if missing <= 0:
                return Done()
            started = state.blocker or await scale_up.group.create(scale_up.names[:missing], request.id)
            if not isinstance(started, ComputeOperation):
                return started
            if started.status != "DONE":
                return InProgress(f"{position}/{started.name}", f"Requested {missing} more VMs in {zone}.")
            operation, scale_up = started, await _ScaleUp.read(scale_up.group, request.id, size)

        creating = any(member.creating and not member.failed for member in scale_up.members)
        if creating or (operation and operation.status != "DONE"):
            handle = f"{position}/{operation.name if operation else ''}"
            return InProgress(handle, f"Waiting for Compute Engine to create VMs in {zone}.")
        if (error := scale_up.failure(operation)) is None:
            return Done()
        # Left alone, these would count as starting, and come up whenever the shortage ends.
        if failed := [member.name for member in scale_up.members if member.failed and not member.leaving]:
            cancelled = await scale_up.group.delete(failed, request.id)
            if not isinstance(cancelled, ComputeOperation):
                return cancelled
        if error.cause == PoolCause.STOCK_OUT and position + 1 < len(groups):
            return InProgress(f"{position + 1}/", f"{zone} is out of stock; trying the next zone.", 1)
        return state.compute.failure(f"Creating VMs in {zone} failed", error)

    def _not_a_member(self, machine: Machine) -> Refused:
        return Refused(
            PoolCause.NOT_A_MEMBER,
            f"Node {machine.node} is not in node pool {self._settings.node_pool}. "
            "Narrow `nodeSelector` to the pool, with the label cloud.google.com/gke-nodepool.",
        )

    async def _read(self) -> _PoolState:
        settings = self._settings
        gke = await cloud_endpoint(self._identity, "Google", "GKE", self._gke_url, _FIXES, parse_google_error)
        compute = await cloud_endpoint(
            self._identity, "Google", "Compute Engine", self._compute_url, _FIXES, parse_google_error
        )
        pool = await gke.read(
            _NodePool,
            f"/v1/projects/{settings.project}/locations/{settings.location}"
            f"/clusters/{settings.cluster}/nodePools/{settings.node_pool}",
        )
        groups = [InstanceGroup.at(compute, url) for url in pool.instance_group_urls]
        return _PoolState(settings.node_pool, pool, compute, groups)


@dataclass(frozen=True, slots=True)
class _ScaleUp:
    """One request's part in one instance group."""

    group: InstanceGroup
    names: list[str]  # for the VMs that it may create
    members: list[ManagedInstance]  # those of them that exist
    group_size: int  # without the VMs that it failed to create

    @staticmethod
    async def read(group: InstanceGroup, request_id: str, count: int) -> "_ScaleUp":
        base = await group.base_name()
        names = [f"{base}-{_digest(request_id, group.name, str(index))[:8]}"[:63] for index in range(count)]
        instances = await group.members()
        members = [member for member in instances if member.name in names]
        staying = sum(not member.leaving for member in instances)
        return _ScaleUp(group, names, members, staying - sum(m.failed and not m.leaving for m in members))

    def failure(self, operation: ComputeOperation | None) -> ServerError | None:
        if failed := next((member for member in self.members if member.failed), None):
            return failed.last_errors.server_error
        if operation and operation.error:
            return operation.error.server_error
        if all(member.leaving for member in self.members):
            return ServerError("the VMs were deleted again")
        return None


def _parse_handle(handle: str) -> tuple[int, str]:
    match = _HANDLE.fullmatch(handle)
    return (int(match[1]), match[2]) if match else (0, "")


def _digest(*parts: str) -> str:
    return base64.b32encode(hashlib.sha256("/".join(parts).encode()).digest()).decode().lower()
