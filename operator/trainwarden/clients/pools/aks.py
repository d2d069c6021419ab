"""AKS agent pools, through Azure Resource Manager."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from trainwarden.api.base import Json, Model
from trainwarden.api.cluster import Node
from trainwarden.api.pool_replies import (
    UNANSWERED,
    Cause,
    Done,
    InProgress,
    Inventory,
    Outcome,
    Refused,
    RetryAfter,
)
from trainwarden.api.pools import Aks
from trainwarden.clients.identity import Identity
from trainwarden.clients.pools.credentials import cloud_server
from trainwarden.clients.pools.interface import Machine, Pool, Request, Setback, owned_by
from trainwarden.clients.pools.resource_manager import (
    FAILED_STATES,
    Error,
    azure_complaint,
    follow,
    operation_handle,
)
from trainwarden.clients.pools.transport import MAX_PAGES, Complaint, Server

_VERSION = "?api-version=2026-09-01"
_OWNER = "AKS's cluster autoscaler"
_FIXES = {
    Cause.PERMISSION: "Grant the operator's workload identity the permissions in docs/pool-providers.md.",
    Cause.MISCONFIGURED: "Check `pool.aks`.",
    Cause.QUOTA: "Raise the subscription's quota for that VM family, or lower `pool.maxNodes`.",
    Cause.STOCK_OUT: "Use other zones or another VM size, or a capacity reservation.",
    Cause.FAILED: "See the cluster's activity log in the Azure portal.",
}


class _Manual(Model):
    count: int = 0


class _Scale(Model):
    manual: tuple[_Manual, ...] | None = None
    autoscale: object = None


class _VirtualMachines(Model):
    scale: _Scale = _Scale()


class _Status(Model):
    provisioning_error: Error | None = None


class _Power(Model):
    code: str = "Running"


class _Properties(Model):
    provisioning_state: str
    count: int | None = None
    mode: str = "User"
    e_tag: str | None = None
    enable_auto_scaling: bool | None = None
    scale_down_mode: str | None = None
    power_state: _Power = _Power()
    virtual_machines_profile: _VirtualMachines | None = None
    status: _Status | None = None

    @property
    def scale(self) -> _Scale:
        return (self.virtual_machines_profile or _VirtualMachines()).scale

    @property
    def ordered(self) -> int:
        return sum(entry.count for entry in self.scale.manual) if self.scale.manual else self.count or 0

    @property
    def autoscaled(self) -> bool:
        return bool(self.enable_auto_scaling or self.scale.autoscale)

    @property
    def failed(self) -> bool:
        return self.provisioning_state in FAILED_STATES

    @property
    def busy(self) -> bool:
        return not self.failed and self.provisioning_state != "Succeeded"

    @property
    def complaint(self) -> Complaint:
        error = self.status.provisioning_error if self.status else None
        return error.complaint if error else Complaint("")


class _AgentPool(Model):
    properties: _Properties


class _VmProperties(Model):
    resource_id: str = ""


class _Vm(Model):
    name: str
    properties: _VmProperties = _VmProperties()

    @property
    def key(self) -> str:
        """Azure's IDs are blind to case, and its APIs disagree about it."""
        return f"azure://{self.properties.resource_id}".lower()


class _Vms(Model):
    value: tuple[_Vm, ...]
    next_link: str | None = None


class _ClusterProperties(Model):
    node_resource_group: str


class _Cluster(Model):
    properties: _ClusterProperties


@dataclass(frozen=True, slots=True)
class _State:
    name: str
    pool: _Properties
    content: bytes  # the pool as Azure sent it
    vms: list[_Vm]

    @property
    def size(self) -> int:
        ordered, listed = self.pool.ordered, len(self.vms)
        existing = min(ordered, listed) if self.pool.scale_down_mode == "Deallocate" else listed
        # The count stays raised after a failed order.
        return existing if self.pool.failed else max(ordered, existing)

    @property
    def obstacle(self) -> RetryAfter | Refused | None:
        """Why no change may start now."""
        if self.pool.autoscaled:
            return owned_by(_OWNER)
        if self.pool.busy:
            return RetryAfter(Cause.BUSY, f"Another operation is running on agent pool {self.name}.", 30)
        if self.pool.power_state.code == "Stopped":
            return Refused(Cause.MISCONFIGURED, f"Agent pool {self.name} is stopped. Start it.")
        return None

    def raised_to(self, size: int) -> Json:
        """The whole pool, since a PUT resets what it leaves out."""
        properties: Json = json.loads(self.content)["properties"]
        more = max(0, size - self.pool.ordered)
        if manual := self.pool.scale.manual:
            properties["virtualMachinesProfile"]["scale"]["manual"][0]["count"] = manual[0].count + more
            properties.pop("count", None)
        else:
            properties["count"] = self.pool.ordered + more
        return {"properties": properties}


class AksPool(Pool):
    def __init__(self, settings: Aks, identity: Identity, url: str) -> None:
        self._settings = settings
        self._identity = identity
        self._url = url
        self._cluster = (
            f"/subscriptions/{quote(settings.subscription)}/resourceGroups/{quote(settings.resource_group)}"
            f"/providers/Microsoft.ContainerService/managedClusters/{quote(settings.cluster)}"
        )
        self._path = f"{self._cluster}/agentPools/{quote(settings.agent_pool)}"

    async def _inspect(self, nodes: Sequence[Node]) -> Inventory:
        state = await self._read(await self._connect())
        vms = {vm.key: vm for vm in state.vms}
        found = {node.name: vms.get(node.provider_id.lower()) for node in nodes}
        registered = sum(vm is not None for vm in found.values())
        return Inventory(
            size=state.size,
            starting=max(0, state.size - registered),
            owner=_OWNER if state.pool.autoscaled else "",
            strangers=frozenset(name for name, vm in found.items() if vm is None),
            min_size=1 if state.pool.mode == "System" else 0,
        )

    async def _remove(self, machine: Machine, request: Request) -> Outcome:
        azure = await self._connect()
        operation = await follow(azure, request.handle)
        state = await self._read(azure)
        vm = next((vm for vm in state.vms if vm.key == machine.provider_id.lower()), None)
        if vm is None:
            if request.handle not in ("", UNANSWERED) or await self._was_member(azure, state, machine):
                return Done()
            return Refused(
                Cause.NOT_A_MEMBER,
                f"Node {machine.node} is not in agent pool {state.name}. "
                "Narrow `nodeSelector` to the pool, with the label kubernetes.azure.com/agentpool.",
            )

        waiting = f"Waiting for Azure to delete {machine.node}."
        if operation and operation.failure:
            return azure.failure(f"Deleting {machine.node} failed", operation.failure)
        if operation or (request.handle and state.pool.busy):
            return InProgress(request.handle, waiting, operation.seconds if operation else 15)
        if request.handle.startswith("/") and state.pool.failed:
            return azure.failure(f"Deleting {machine.node} failed", state.pool.complaint)
        if state.obstacle:
            return state.obstacle
        # Azure has no request IDs, but a repeat names the same machine.
        reply = await azure.write(
            "POST", f"{self._path}/deleteMachines{_VERSION}", {"machineNames": [vm.name]}
        )
        if not reply.ok:
            return azure.explain(reply)
        return InProgress(operation_handle(azure, reply), waiting, reply.wait(15))

    async def _grow(self, size: int, request: Request) -> Outcome:
        azure = await self._connect()
        waiting = f"Waiting for Azure to grow agent pool {self._settings.agent_pool} to {size}."
        failed = f"Growing agent pool {self._settings.agent_pool} failed"
        if operation := await follow(azure, request.handle):
            if operation.failure:
                return azure.failure(failed, operation.failure)
            if operation.running:
                return InProgress(request.handle, waiting, operation.seconds)
        state = await self._read(azure)
        if state.size >= size:
            return InProgress(request.handle or UNANSWERED, waiting, 15) if state.pool.busy else Done()
        if operation:
            return Done()  # it grew, and something else has shrunk it since
        if request.handle and state.pool.failed and state.pool.ordered >= size:
            return azure.failure(failed, state.pool.complaint)
        if state.obstacle:
            return state.obstacle
        # Without If-Match, this would lower a count that someone has just raised further.
        condition = {"If-Match": state.pool.e_tag} if state.pool.e_tag else {}
        reply = await azure.write("PUT", self._path + _VERSION, state.raised_to(size), condition)
        if not reply.ok:
            return azure.explain(reply)
        return InProgress(operation_handle(azure, reply), waiting, reply.wait(15))

    async def _connect(self) -> Server:
        return await cloud_server(self._identity, "Azure", "Azure", self._url, _FIXES, azure_complaint)

    async def _read(self, azure: Server) -> _State:
        reply = await azure.ask(self._path + _VERSION)
        pool = azure.understand(_AgentPool, reply).properties
        vms: list[_Vm] = []
        link = f"{self._path}/machines{_VERSION}"
        for _ in range(MAX_PAGES):
            page = await azure.read(_Vms, link)
            vms += page.value
            if not page.next_link:
                return _State(self._settings.agent_pool, pool, reply.content, vms)
            link = page.next_link
        raise Setback(RetryAfter(Cause.UNREACHABLE, "Azure's list of the pool's machines does not end."))

    async def _was_member(self, azure: Server, state: _State, machine: Machine) -> bool:
        """Tells a machine that we deleted, and whose handle was lost, from one of another pool."""
        if any(vm.name.lower() == machine.node for vm in state.vms):
            return False
        cluster = await azure.read(_Cluster, self._cluster + _VERSION)
        group = (
            f"azure:///subscriptions/{self._settings.subscription}"
            f"/resourceGroups/{cluster.properties.node_resource_group}/"
        )
        pattern = f"{re.escape(group)}.*/aks-{re.escape(state.name)}-.*"
        return re.fullmatch(pattern, machine.provider_id, re.IGNORECASE) is not None
