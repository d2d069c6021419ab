"""AKS agent pools, through Azure Resource Manager."""

import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from trainwarden.api.base import Json, Model
from trainwarden.api.pools import Aks
from trainwarden.clients.identity import Identity
from trainwarden.clients.pools.agent_pool import OWNER, AgentPool, State, Vm
from trainwarden.clients.pools.credentials import cloud_server
from trainwarden.clients.pools.interface import MAX_HANDLE, Machine, PoolClient, PoolRequest, ProviderError
from trainwarden.clients.pools.resource_manager import (
    SHORTAGES,
    Error,
    azure_complaint,
    follow,
    operation_handle,
)
from trainwarden.clients.pools.transport import MAX_PAGES, Endpoint, Reply, ServerError
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import (
    UNANSWERED,
    Done,
    InProgress,
    Inventory,
    Outcome,
    PoolCause,
    Refused,
    RetryAfter,
)

_VERSION = "?api-version=2026-09-01"
_COMPUTE_VERSION = "?api-version=2024-07-01"
_MAX_VMS_ASKED = 32  # in one call
# The handle of a growth that has failed. Taking its order back erases the cause from the pool.
_FAILED = re.compile(rf"failed/({'|'.join(PoolCause)})/(.*)")
_WITHDRAWING = "Taking back an order that Azure could not fill."
_FIXES = {
    PoolCause.PERMISSION: "Grant the operator's workload identity the permissions in docs/pool-providers.md.",
    PoolCause.MISCONFIGURED: "Check `pool.aks`.",
    PoolCause.QUOTA: "Raise the subscription's quota for that VM family, or lower `pool.maxNodes`.",
    PoolCause.STOCK_OUT: "Use other zones or another VM size, or a capacity reservation.",
    PoolCause.FAILED: "See the cluster's activity log in the Azure portal.",
}


class _Vms(Model):
    value: tuple[Vm, ...]
    next_link: str | None = None


class _ClusterProperties(Model):
    node_resource_group: str


class _Cluster(Model):
    properties: _ClusterProperties


class _InstanceView(Model):
    statuses: tuple[Error, ...] = ()

    @property
    def unallocated(self) -> bool:
        codes = [(status.code or "").lower() for status in self.statuses]
        failures = [Error(code=code) for code in codes if code.startswith("provisioningstate/failed")]
        powered = any(code.startswith("powerstate/") and "deallocated" not in code for code in codes)
        return not powered and any(failure.complaint.cause in SHORTAGES for failure in failures)


class AksPool(PoolClient):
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
            owner=OWNER if state.pool.autoscaled else "",
            strangers=frozenset(name for name, vm in found.items() if vm is None),
            min_size=1 if state.pool.mode == "System" else 0,
            failed_order=state.has_failed_order,
        )

    async def _check(self, machine: Machine) -> None:
        state = await self._read(await self._connect())
        if obstacle := state.obstacle if state.find(machine.provider_id) else self._stranger(machine):
            raise ProviderError(obstacle)

    async def _remove(self, machine: Machine, request: PoolRequest) -> Outcome:
        azure = await self._connect()
        operation = await follow(azure, request.handle)
        state = await self._read(azure)
        if (vm := state.find(machine.provider_id)) is None:
            if request.handle not in ("", UNANSWERED) or await self._was_member(state, machine):
                return Done()
            return self._stranger(machine)

        waiting = f"Waiting for Azure to delete {machine.node}."
        if operation and operation.failure:
            return azure.failure(f"Deleting {machine.node} failed", operation.failure)
        if operation or (request.handle and state.pool.busy):
            return InProgress(request.handle, waiting, operation.seconds if operation else 15)
        if request.handle.startswith("/") and state.pool.failed:
            return azure.failure(f"Deleting {machine.node} failed", state.pool.complaint)
        if state.obstacle:
            return state.obstacle
        if state.has_failed_order:  # or Azure might replace the machine
            return await self._withdraw_first(state)
        reply = await self._delete(azure, [vm])
        if not reply.ok:
            return azure.explain(reply)
        return InProgress(operation_handle(azure, reply), waiting, reply.wait(15))

    async def _grow(self, size: int, request: PoolRequest) -> Outcome:
        azure = await self._connect()
        if failed := _FAILED.fullmatch(request.handle):
            return await self._end_growth(azure, request.handle, ServerError(failed[2], PoolCause(failed[1])))
        waiting = f"Waiting for Azure to grow agent pool {self._settings.agent_pool} to {size}."
        if operation := await follow(azure, request.handle):
            if operation.failure:
                return _note_failure(azure, operation.failure)
            if operation.running:
                return InProgress(request.handle, waiting, operation.seconds)
        state = await self._read(azure)
        if request.handle and not operation and state.pool.failed and state.pool.ordered >= size:
            return _note_failure(azure, state.pool.complaint)
        if state.size >= size:
            return InProgress(request.handle or UNANSWERED, waiting, 15) if state.pool.busy else Done()
        if operation:
            return Done()  # it grew, and something else has shrunk it since
        if state.obstacle:
            return state.obstacle
        if state.unallocated:
            return await self._withdraw_first(state)
        reply = await self._put(state, state.resized(size))
        if not reply.ok:
            return azure.explain(reply)
        return InProgress(operation_handle(azure, reply), waiting, reply.wait(15))

    async def _end_growth(self, azure: Endpoint, handle: str, complaint: ServerError) -> Outcome:
        state = await self._read(azure)
        trouble = await self._withdraw(state) if state.has_failed_order else None
        if (state.has_failed_order or state.pool.busy) and not isinstance(trouble, Refused):
            return trouble or InProgress(handle, _WITHDRAWING, 15)
        failure = azure.failure(f"Growing agent pool {state.name} failed", complaint)
        if state.pool.failed and state.pool.ordered > state.size:
            left = f"Its count stays at {state.pool.ordered}: set it with `az aks nodepool scale`."
            return replace(failure, message=f"{failure.message} {left}")
        return failure

    async def _withdraw_order(self) -> RetryAfter | Refused | None:
        state = await self._read(await self._connect())
        return await self._withdraw(state) if state.has_failed_order else None

    async def _withdraw_first(self, state: State) -> RetryAfter | Refused:
        return await self._withdraw(state) or RetryAfter(PoolCause.BUSY, _WITHDRAWING, 15)

    async def _withdraw(self, state: State) -> RetryAfter | Refused | None:
        """The count goes first: after a deletion the pool may no longer show that it was raised in vain."""
        if state.can_lower_count:
            reply = await self._put(state, state.resized(0))
        else:
            reply = await self._delete(state.azure, state.unallocated)
        return None if reply.ok else state.azure.explain(reply)

    async def _put(self, state: State, body: Json) -> Reply:
        # Without If-Match, this would undo what someone has just changed.
        condition = {"If-Match": state.pool.e_tag} if state.pool.e_tag else {}
        return await state.azure.write("PUT", self._path + _VERSION, body, condition)

    async def _delete(self, azure: Endpoint, vms: Sequence[Vm]) -> Reply:
        # Azure has no request IDs, but a repeat names the same machines.
        body = {"machineNames": [vm.name for vm in vms]}
        return await azure.write("POST", f"{self._path}/deleteMachines{_VERSION}", body)

    async def _connect(self) -> Endpoint:
        return await cloud_server(self._identity, "Azure", "Azure", self._url, _FIXES, azure_complaint)

    async def _read(self, azure: Endpoint) -> State:
        reply = await azure.ask(self._path + _VERSION)
        pool = azure.understand(AgentPool, reply).properties
        vms = await self._list_vms(azure)
        state = State(azure, self._settings.agent_pool, pool, reply.content, vms, self._nodes)
        # A deallocated VM that cannot start again still has its disk.
        if pool.failed and pool.complaint.cause in SHORTAGES and not pool.deallocates:
            joined = {node.provider_id.lower() for node in self._nodes}
            newest = [vm for vm in vms if vm.key not in joined][-_MAX_VMS_ASKED:]
            return replace(state, unallocated=[vm for vm in newest if await _is_unallocated(azure, vm)])
        return state

    async def _list_vms(self, azure: Endpoint) -> list[Vm]:
        vms: list[Vm] = []
        link = f"{self._path}/machines{_VERSION}"
        for _ in range(MAX_PAGES):
            page = await azure.read(_Vms, link)
            vms += page.value
            if not page.next_link:
                return vms
            link = page.next_link
        raise ProviderError(
            RetryAfter(PoolCause.UNREACHABLE, "Azure's list of the pool's machines does not end.")
        )

    def _stranger(self, machine: Machine) -> Refused:
        return Refused(
            PoolCause.NOT_A_MEMBER,
            f"Node {machine.node} is not in agent pool {self._settings.agent_pool}. "
            "Narrow `nodeSelector` to the pool, with the label kubernetes.azure.com/agentpool.",
        )

    async def _was_member(self, state: State, machine: Machine) -> bool:
        """Tells a machine that we deleted, and whose handle was lost, from one of another pool."""
        if any(vm.name.lower() == machine.node for vm in state.vms):
            return False
        cluster = await state.azure.read(_Cluster, self._cluster + _VERSION)
        group = (
            f"azure:///subscriptions/{self._settings.subscription}"
            f"/resourceGroups/{cluster.properties.node_resource_group}/"
        )
        pattern = f"{re.escape(group)}.*/aks-{re.escape(state.name)}-.*"
        return re.fullmatch(pattern, machine.provider_id, re.IGNORECASE) is not None


def _note_failure(azure: Endpoint, complaint: ServerError) -> InProgress:
    handle = f"failed/{complaint.cause or PoolCause.FAILED}/{azure.quote(complaint.text)}"
    return InProgress(handle[:MAX_HANDLE], _WITHDRAWING, 1)


async def _is_unallocated(azure: Endpoint, vm: Vm) -> bool:
    """That a VM has no Node proves nothing: it may be booting, or outside the monitor's selector."""
    if not vm.properties.resource_id:
        return False
    reply = await azure.ask(f"{vm.properties.resource_id}/instanceView{_COMPUTE_VERSION}")
    if reply.status in (401, 408, 429) or reply.status >= 500:
        raise ProviderError(azure.explain(reply))
    view = reply.parsed(_InstanceView) if reply.ok else None
    return view is not None and view.unallocated
