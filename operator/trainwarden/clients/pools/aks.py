"""AKS agent pools, through Azure Resource Manager."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated
from urllib.parse import quote

from trainwarden.api.base import Model
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.pools import Aks
from trainwarden.clients.http import HttpResponse
from trainwarden.clients.identity import Identity
from trainwarden.clients.pools.agent_pool import OWNER, AgentPool, AgentPoolState, Vm
from trainwarden.clients.pools.credentials import cloud_endpoint
from trainwarden.clients.pools.interface import MAX_HANDLE, Machine, PoolClient, PoolRequest, ProviderError
from trainwarden.clients.pools.resource_manager import (
    SHORTAGES,
    ArmError,
    get_if_allowed,
    parse_azure_error,
    poll_operation,
    started_operation,
)
from trainwarden.clients.pools.transport import Endpoint, ServerError, nested, try_parse
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import (
    UNANSWERED,
    Done,
    InProgress,
    Inventory,
    Outcome,
    Refused,
    RetryAfter,
)

_VERSION = "?api-version=2026-09-01"
_COMPUTE_VERSION = "?api-version=2024-07-01"
_MAX_INSTANCE_VIEWS = 32  # in one call
# The handle of a failed scale-up holds its cause, because rolling it back erases that from the pool.
_FAILED = re.compile(rf"failed/({'|'.join(PoolCause)})/(.*)")
_ROLLING_BACK = "Rolling back a scale-up that Azure could not complete."
_FIXES = {
    PoolCause.MISCONFIGURED: "Check `pool.aks`.",
    PoolCause.QUOTA: "Raise the subscription's quota for that VM family, or lower `pool.maxNodes`.",
    PoolCause.STOCK_OUT: "Use other zones or another VM size, or a capacity reservation.",
    PoolCause.FAILED: "See the cluster's activity log in the Azure portal.",
}


class _Vms(Model):
    value: tuple[Vm, ...]
    next_link: str | None = None


class _Cluster(Model):
    node_resource_group: Annotated[str, nested("properties", "nodeResourceGroup")]


class _InstanceView(Model):
    statuses: tuple[ArmError, ...] = ()

    @property
    def unallocated(self) -> bool:
        codes = [(status.code or "").lower() for status in self.statuses]
        failures = [ArmError(code=code) for code in codes if code.startswith("provisioningstate/failed")]
        powered = any(code.startswith("powerstate/") and "deallocated" not in code for code in codes)
        return not powered and any(failure.server_error.cause in SHORTAGES for failure in failures)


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
        members = {node.name for node in state.members(nodes)}
        return Inventory(
            size=state.size,
            starting=max(0, state.size - len(members)),
            owner=OWNER if state.pool.autoscaled else "",
            non_members=frozenset(node.name for node in nodes) - members,
            min_size=1 if state.pool.mode == "System" else 0,
            failed_growth=state.has_failed_growth,
        )

    async def _check(self, machine: Machine) -> None:
        state = await self._read(await self._connect())
        if blocker := state.blocker if state.find(machine.provider_id) else self._not_a_member(machine):
            raise ProviderError(blocker)

    async def _remove(self, machine: Machine, request: PoolRequest) -> Outcome:
        azure = await self._connect()
        operation = await poll_operation(azure, request.handle)
        state = await self._read(azure)
        if (vm := state.find(machine.provider_id)) is None:
            if request.handle not in ("", UNANSWERED) or await self._was_member(state, machine):
                return Done()
            return self._not_a_member(machine)

        waiting = f"Waiting for Azure to delete {machine.node}."
        if operation and operation.failure:
            return azure.failure(f"Deleting {machine.node} failed", operation.failure)
        if operation or (request.handle and state.pool.busy):
            return InProgress(request.handle, waiting, operation.seconds if operation else 15)
        if request.handle.startswith("/") and state.pool.failed:
            return azure.failure(f"Deleting {machine.node} failed", state.pool.server_error)
        if state.blocker:
            return state.blocker
        if state.has_failed_growth:  # or Azure might replace the machine
            return await self._roll_back_first(state)
        return started_operation(azure, await self._delete(azure, [vm]), waiting)

    async def _grow(self, size: int, request: PoolRequest) -> Outcome:
        azure = await self._connect()
        if failed := _FAILED.fullmatch(request.handle):
            return await self._end_failed_growth(
                azure, request.handle, ServerError(failed[2], PoolCause(failed[1]))
            )
        waiting = f"Waiting for Azure to grow agent pool {self._settings.agent_pool} to {size}."
        if operation := await poll_operation(azure, request.handle):
            if operation.failure:
                return _with_failure_handle(azure, operation.failure)
            if operation.running:
                return InProgress(request.handle, waiting, operation.seconds)
        state = await self._read(azure)
        if request.handle and not operation and state.pool.failed and state.pool.desired >= size:
            return _with_failure_handle(azure, state.pool.server_error)
        if state.size >= size:
            return InProgress(request.handle or UNANSWERED, waiting, 15) if state.pool.busy else Done()
        if operation:
            return Done()  # it grew, and something else has shrunk it since
        if state.blocker:
            return state.blocker
        if state.unallocated:
            return await self._roll_back_first(state)
        return started_operation(azure, await self._resize(state, size), waiting)

    async def _end_failed_growth(self, azure: Endpoint, handle: str, error: ServerError) -> Outcome:
        state = await self._read(azure)
        problem = await self._roll_back(state) if state.has_failed_growth else None
        if (state.has_failed_growth or state.pool.busy) and not isinstance(problem, Refused):
            return problem or InProgress(handle, _ROLLING_BACK, 15)
        failure = azure.failure(f"Growing agent pool {state.name} failed", error)
        if state.pool.failed and state.pool.desired > state.size:
            left = f"Its count stays at {state.pool.desired}: set it with `az aks nodepool scale`."
            return replace(failure, message=f"{failure.message} {left}")
        return failure

    async def _cancel_growth(self) -> RetryAfter | Refused | None:
        state = await self._read(await self._connect())
        return await self._roll_back(state) if state.has_failed_growth else None

    async def _roll_back_first(self, state: AgentPoolState) -> RetryAfter | Refused:
        return await self._roll_back(state) or RetryAfter(PoolCause.BUSY, _ROLLING_BACK, 15)

    async def _roll_back(self, state: AgentPoolState) -> RetryAfter | Refused | None:
        """The count goes first: after a deletion the pool may no longer show that its scale-up failed."""
        if state.can_lower_count:
            response = await self._resize(state, 0)
        else:
            response = await self._delete(state.azure, state.unallocated)
        return None if response.ok else state.azure.problem_from(response)

    async def _resize(self, state: AgentPoolState, size: int) -> HttpResponse:
        # Without If-Match, this would undo what someone has just changed.
        condition = {"If-Match": state.pool.e_tag} if state.pool.e_tag else {}
        return await state.azure.write("PUT", self._path + _VERSION, state.resized(size), condition)

    async def _delete(self, azure: Endpoint, vms: Sequence[Vm]) -> HttpResponse:
        # Azure has no request IDs, but a repeat names the same machines.
        body = {"machineNames": [vm.name for vm in vms]}
        return await azure.write("POST", f"{self._path}/deleteMachines{_VERSION}", body)

    async def _connect(self) -> Endpoint:
        return await cloud_endpoint(self._identity, "Azure", "Azure", self._url, _FIXES, parse_azure_error)

    async def _read(self, azure: Endpoint) -> AgentPoolState:
        response = await azure.fetch(self._path + _VERSION)
        pool = azure.parse(AgentPool, response).properties
        pages = await azure.read_pages(_Vms, f"{self._path}/machines{_VERSION}", lambda page: page.next_link)
        vms = [vm for page in pages for vm in page.value]
        state = AgentPoolState(azure, self._settings.agent_pool, pool, response.content, vms, self._nodes)
        # A deallocated VM that cannot start again still has its disk.
        if pool.failed and pool.server_error.cause in SHORTAGES and not pool.deallocates:
            joined = {node.provider_id.lower() for node in self._nodes}
            newest = [vm for vm in vms if vm.key not in joined][-_MAX_INSTANCE_VIEWS:]
            return replace(state, unallocated=[vm for vm in newest if await _is_unallocated(azure, vm)])
        return state

    def _not_a_member(self, machine: Machine) -> Refused:
        return Refused(
            PoolCause.NOT_A_MEMBER,
            f"Node {machine.node} is not in agent pool {self._settings.agent_pool}. "
            "Narrow `nodeSelector` to the pool, with the label kubernetes.azure.com/agentpool.",
        )

    async def _was_member(self, state: AgentPoolState, machine: Machine) -> bool:
        """Distinguishes a machine that we deleted, and whose handle was lost, from one of another pool."""
        if any(vm.name.lower() == machine.node for vm in state.vms):
            return False
        cluster = await state.azure.read(_Cluster, self._cluster + _VERSION)
        group = (
            f"azure:///subscriptions/{self._settings.subscription}"
            f"/resourceGroups/{cluster.node_resource_group}/"
        )
        pattern = f"{re.escape(group)}.*/aks-{re.escape(state.name)}-.*"
        return re.fullmatch(pattern, machine.provider_id, re.IGNORECASE) is not None


def _with_failure_handle(azure: Endpoint, error: ServerError) -> InProgress:
    handle = f"failed/{error.cause or PoolCause.FAILED}/{azure.sanitize(error.text)}"
    return InProgress(handle[:MAX_HANDLE], _ROLLING_BACK, 1)


async def _is_unallocated(azure: Endpoint, vm: Vm) -> bool:
    """That a VM has no Node proves nothing: it may be booting, or outside the monitor's selector."""
    if not vm.resource_id:
        return False
    response = await get_if_allowed(azure, f"{vm.resource_id}/instanceView{_COMPUTE_VERSION}")
    view = try_parse(_InstanceView, response) if response else None
    return view is not None and view.unallocated
