"""Plans one pool, takes the plan's steps, and plans again."""

import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from typing import assert_never

from trainwarden.api.monitor_reasons import ReadyReason
from trainwarden.api.names import PODS
from trainwarden.clients.kube import ApiError
from trainwarden.clients.pools.interface import Machine, PoolClient, PoolRequest
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.local_data import LocalDataTracker
from trainwarden.controllers.monitor.nodes import evict_all, list_node, set_power
from trainwarden.controllers.monitor.snapshot_reader import PoolSnapshotReader
from trainwarden.controllers.monitor.status_writer import StatusWriter
from trainwarden.decisions.monitor.status import provider_problem
from trainwarden.decisions.pool import steps
from trainwarden.decisions.pool.blockers import contents_blocker
from trainwarden.decisions.pool.lifecycle import after_call, removal_event
from trainwarden.decisions.pool.plan import PoolPlan, after_cancel, after_growth_call, plan
from trainwarden.decisions.pool.shape import learned_shape
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.decisions.pool.steps import Pause, PauseKey, Step
from trainwarden.decisions.reporting import ConditionUpdate
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.node_contents import NodeContents
from trainwarden.model.pool_replies import Done, Inventory, Refused
from trainwarden.model.power import PowerState, Stage, power_state_of

# After either of these the status is brought up to date.
_BATCHES_PER_RUN = 24
_SECONDS_PER_RUN = 10
_INVENTORY_LIFETIME = 30
_EVICTION_RETRY = 2


def _machine(node: Node) -> Machine:
    return Machine(node.name, node.provider_id, node.system_uuid)


@dataclass
class PoolDriver:
    context: Context
    provider: PoolClient
    snapshots: PoolSnapshotReader
    status: StatusWriter
    local_data: LocalDataTracker

    def __post_init__(self) -> None:
        self._pauses: dict[PauseKey, Pause] = {}
        self._node_contents: dict[str, NodeContents] = {}
        self._listed_pods: dict[steps.ListPods, list[Pod]] = {}
        self._inventory: Inventory | None = None
        self._problem: ConditionUpdate | None = None
        self._inspected_nodes: list[str] = []
        self._inspect_at = 0.0
        self._last_joined = 0.0
        self._being_deleted: set[str] = set()

    def snapshot(self) -> PoolSnapshot | None:
        """The cached state, with what has been learned from the provider and from lists."""
        if not (cached := self.snapshots.read()):
            return None
        snapshot = replace(
            cached,
            inventory=self._inventory,
            provider_problem=self._problem,
            pauses=self._pauses,
            node_contents=self._node_contents,
            listed_pods=self._listed_pods,
            pending_writers=list(self.local_data.pending.values()),
            tracking_since=self.local_data.since,
        )
        return replace(snapshot, shape=learned_shape(snapshot))

    async def run(self) -> AsyncIterator[PoolPlan]:
        """Yields each plan, then takes its steps. Each is made afresh, so none rests on an old snapshot."""
        deadline, batches = time.monotonic() + _SECONDS_PER_RUN, 0
        try:
            while batches < _BATCHES_PER_RUN:
                await self._report_deletions()
                if not self._node_contents:  # or a slow answer would be thrown away, and asked for again
                    await self._inspect()
                if not (snapshot := self.snapshot()):
                    return
                yield (current := plan(snapshot))
                if not current.steps or (time.monotonic() > deadline and not self._node_contents):
                    return
                await self.take(current.steps)
                batches += not self._node_contents  # lists would be lost, and repeated, if it ended here
        finally:
            self._node_contents, self._listed_pods = {}, {}

    async def take(self, batch: Sequence[Step]) -> None:
        for step in batch:
            if not isinstance(step, steps.ListNode | steps.ListPods):
                self._node_contents, self._listed_pods = {}, {}
            match step:
                case steps.ListNode() | steps.ListPods():
                    await self.take(await self._list(step))
                case steps.AnnotateLocalData(pods):
                    await self.take(await self._annotate(pods))
                case steps.SetPower():
                    if not await set_power(self.context, step):
                        return
                case steps.Evict(node, pods):
                    refusal = await evict_all(self.context, pods)
                    seconds = _EVICTION_RETRY if refusal else 1
                    await self.take([Pause(("call", node), time.time(), seconds, refusal)])
                case steps.CallProvider(node, power):
                    await self.take(await self._call(node, power))
                case steps.SetGrowth(growth):
                    await self.status.write_growth(growth)
                case steps.Grow(growth):
                    self.context.kube.require_lead()
                    request = PoolRequest(growth.request_id, growth.handle)
                    outcome = await self.provider.grow(growth.size, request)
                    self._inspect_at = 0
                    if snapshot := self.snapshot():
                        await self.take(after_growth_call(snapshot, growth, outcome))
                case steps.CancelGrowth():
                    self.context.kube.require_lead()
                    failure = await self.provider.cancel_growth()
                    self._inspect_at = 0
                    if snapshot := self.snapshot():
                        await self.take(after_cancel(snapshot, failure))
                case Pause(key, now):
                    self._pauses = {k: pause for k, pause in self._pauses.items() if pause.is_recent(now)}
                    self._pauses[key] = step
                case steps.EmitEvent():
                    await self.status.post_action(step.event, step.node)
                case _:
                    assert_never(step)

    async def _report_deletions(self) -> None:
        """A cloud often deletes the Node, and with it our annotation, before it confirms the VM gone."""
        for name in [name for name in self._being_deleted if not self.context.nodes.get(("", name))]:
            self._being_deleted.remove(name)
            if snapshot := self.snapshot():
                await self.status.post_action(removal_event(snapshot, name).event)

    async def _inspect(self) -> None:
        if not (snapshot := self.snapshots.read()):
            return
        names = [node.name for node in snapshot.selected]
        if snapshot.now < self._inspect_at and (names == self._inspected_nodes or not self._inventory):
            return
        answer = await self.provider.inspect(snapshot.selected)
        before, self._inventory = self._inventory, answer if isinstance(answer, Inventory) else None
        if not (before and self._inventory and 0 < before.starting <= self._inventory.starting):
            self._last_joined = snapshot.now
        self._problem = provider_problem(answer, snapshot.now - self._last_joined)
        self._inspect_at = time.time() + getattr(answer, "seconds", _INVENTORY_LIFETIME)
        self._inspected_nodes = names

    async def _annotate(self, pods: Sequence[Pod]) -> list[Step]:
        try:
            if snapshot := self.snapshots.read():
                await self.local_data.annotate_nodes(pods, snapshot.pool)
        except ApiError as error:  # the pool must still grow
            message = f"Nodes cannot be annotated with what their pods wrote, so they stay on: {error}"
            if error.retryable or error.status == 409:
                return [Pause(("annotate", ""), time.time(), 1, message)]
            return [Pause(("annotate", ""), time.time(), 60, message, ReadyReason.LISTING_FAILED)]
        return []

    async def _list(self, step: steps.ListNode | steps.ListPods) -> list[Step]:
        try:
            if isinstance(step, steps.ListNode):
                await self._list_node(step)
            else:
                bodies = self.context.kube.list(PODS, step.namespace, labels=step.labels)
                self._listed_pods[step] = [Pod.from_body(body) async for body in bodies]
        except ApiError as error:
            if error.retryable:
                raise
            node = next(iter(self._node_contents), step.node if isinstance(step, steps.ListNode) else "")
            message = f"what is on {node} cannot be listed: {error}"
            pause = Pause(("drain", ""), time.time(), 60, message, ReadyReason.LISTING_FAILED)
            return [pause, replace(pause, key=("call", node))]
        return []

    async def _list_node(self, step: steps.ListNode) -> None:
        # The first node that is listed is the one that may go; the others are where its pods might.
        contents = await list_node(self.context, step.node, with_storage=not self._node_contents)
        self._node_contents[step.node] = contents
        snapshot, node = self.snapshot(), self.context.nodes.get(("", step.node))
        if not (step.ask_provider and snapshot and node):
            return
        if not contents_blocker(snapshot, node, snapshot.contents_of(node.name) or contents):
            refusal = await self.provider.check(_machine(node))
            self._node_contents[step.node] = replace(contents, refusal=refusal)

    async def _call(self, node: Node, power: PowerState) -> list[Step]:
        call = self.provider.remove if power.stage is Stage.STOPPING else self.provider.power_on
        self.context.kube.require_lead()
        outcome = await call(_machine(node), PoolRequest(power.request_id, power.handle))
        snapshot, current = self.snapshot(), self.context.nodes.get(node.meta.key)
        if snapshot and not snapshot.pool.keeps_nodes:
            self._inspect_at = 0
            if isinstance(outcome, Refused) or (isinstance(outcome, Done) and current):
                self._being_deleted.discard(node.name)
            else:
                self._being_deleted.add(node.name)
        if snapshot and current and power_state_of(current) == power:
            return after_call(snapshot, current, power, outcome)
        return []
