"""Takes the steps of one pool's plan."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Protocol, assert_never

from trainwarden.api.monitor_status import Growth
from trainwarden.clients.kube import ApiError
from trainwarden.clients.pools.interface import Machine, PoolClient, PoolRequest
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.local_data import LocalDataRecorder
from trainwarden.controllers.monitor.nodes import evict_all, find_pods, list_node, set_mark
from trainwarden.decisions.monitor.status import READY, not_joining
from trainwarden.decisions.pool.blockers import resident_blocker
from trainwarden.decisions.pool.lifecycle import after_call, removed
from trainwarden.decisions.pool.plan import RECORDING, PoolPlan, after_growth_call, after_withdrawal, plan
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.decisions.pool.steps import (
    CallProvider,
    EmitEvent,
    Evict,
    FindPods,
    Grow,
    Look,
    Pause,
    RecordData,
    SetGrowth,
    SetMark,
    Step,
    Topic,
    WithdrawOrder,
)
from trainwarden.decisions.reporting import ConditionUpdate, Event
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.node_contents import NodeContents
from trainwarden.model.pool_replies import Done, Inventory, Refused
from trainwarden.model.power import Stage, mark_of

_PLANS_PER_TURN = 24
_SECONDS_PER_TURN = 10  # then the status is brought up to date
_INVENTORY_LIFETIME = 30
_EVICTION_RETRY = 2


class Owner(Protocol):
    """The monitor that the pool belongs to."""

    def view(self) -> PoolSnapshot | None:
        """A fresh snapshot; None once the monitor has gone or its spec has changed."""

    def announce(self, notice: Event, node: Node | None = None) -> Awaitable[None]: ...

    def record_growth(self, growth: Growth | None) -> Awaitable[None]: ...


def _machine(node: Node) -> Machine:
    return Machine(node.name, node.provider_id, node.system_uuid)


class PoolDriver:
    def __init__(
        self, context: Context, owner: Owner, provider: PoolClient, recorder: LocalDataRecorder
    ) -> None:
        self.inventory: Inventory | None = None
        self.trouble: ConditionUpdate | None = None  # what inspecting the pool ran into
        self.pauses: dict[Topic, Pause] = {}
        self.listings: dict[str, NodeContents] = {}
        self.found: dict[FindPods, list[Pod]] = {}
        self._recorder = recorder
        self._context = context
        self._owner = owner
        self._provider = provider
        self._inspected: tuple[float, object] = 0, None
        self._last_joined = 0.0
        self._being_deleted: set[str] = set()

    async def turn(self, on_plan: Callable[[PoolPlan], None]) -> None:
        """Plans afresh after each batch of steps, so that nothing is done on an old snapshot."""
        deadline = time.monotonic() + _SECONDS_PER_TURN
        batches = 0
        try:
            while batches < _PLANS_PER_TURN:
                await self._note_deletions()
                if not self.listings:  # or a slow answer would be thrown away, and asked for again
                    await self._inspect()
                if not (view := self._owner.view()):
                    return
                on_plan(current := plan(view))
                if not current.steps or (time.monotonic() > deadline and not self.listings):
                    return
                await self._take(current.steps)
                batches += not self.listings  # lists would be lost, and asked for again, if it ended here
        finally:
            self._forget_lists()

    def _forget_lists(self) -> None:
        self.listings, self.found = {}, {}

    async def _note_deletions(self) -> None:
        """A cloud often deletes the Node, and with it the mark, before it has confirmed the VM gone."""
        for name in [name for name in self._being_deleted if not self._context.nodes.get(("", name))]:
            self._being_deleted.remove(name)
            if view := self._owner.view():
                await self._owner.announce(removed(view, name))

    async def _inspect(self) -> None:
        if not (view := self._owner.view()):
            return
        names = [node.name for node in view.selected]
        if view.now < self._inspected[0] and (names == self._inspected[1] or not self.inventory):
            return
        answer = await self._provider.inspect(view.selected)
        if isinstance(answer, Inventory):
            if not (self.inventory and 0 < self.inventory.starting <= answer.starting):
                self._last_joined = view.now
            self.inventory, self.trouble = answer, not_joining(answer, view.now - self._last_joined)
        else:
            self.inventory, self.trouble = None, ConditionUpdate(READY, False, answer.cause, answer.message)
        self._inspected = time.time() + getattr(answer, "seconds", _INVENTORY_LIFETIME), names

    async def _take(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if not isinstance(step, Look | FindPods):
                self._forget_lists()
            match step:
                case Look() | FindPods():
                    await self._list(step)
                case RecordData(pods):
                    await self._record(pods)
                case SetMark():
                    if not await set_mark(self._context, step):
                        return
                case Evict(node, pods):
                    refusal = await evict_all(self._context, pods)
                    await self._take(
                        [Pause(("call", node), time.time(), _EVICTION_RETRY if refusal else 1, refusal)]
                    )
                case CallProvider():
                    await self._call(step)
                case SetGrowth(growth):
                    await self._owner.record_growth(growth)
                case Grow(growth):
                    self._context.kube.require_lead()
                    outcome = await self._provider.grow(
                        growth.size, PoolRequest(growth.request_id, growth.handle)
                    )
                    self._inspected = 0, None
                    if view := self._owner.view():
                        await self._take(after_growth_call(view, growth, outcome))
                case WithdrawOrder():
                    await self._withdraw_order()
                case Pause(topic):
                    self.pauses = {
                        key: pause for key, pause in self.pauses.items() if pause.matters(step.since)
                    }
                    self.pauses[topic] = step
                case EmitEvent(notice, node):
                    await self._owner.announce(notice, node)
                case _:
                    assert_never(step)

    async def _withdraw_order(self) -> None:
        self._context.kube.require_lead()
        refusal = await self._provider.withdraw_order()
        self._inspected = 0, None
        if view := self._owner.view():
            await self._take(after_withdrawal(view, refusal))

    async def _record(self, pods: Sequence[Pod]) -> None:
        try:
            if view := self._owner.view():
                await self._recorder.record(pods, view.pool)
        except ApiError as error:  # the pool must still grow
            message = f"What pods wrote to their nodes cannot be recorded, so those stay on: {error}"
            seconds, trouble = (1, "") if error.passing or error.status == 409 else (60, "ListingFailed")
            await self._take([Pause(RECORDING, time.time(), seconds, message, trouble)])

    async def _look(self, step: Look) -> None:
        # The first node looked at is the one that may go; the others are where its pods might.
        listing = await list_node(self._context.kube, step.node, with_storage=not self.listings)
        self.listings[step.node] = listing
        view, node = self._owner.view(), self._context.nodes.get(("", step.node))
        if (
            step.ask_provider
            and view
            and node
            and not resident_blocker(view, node, view.listing(node.name) or listing)
        ):
            self.listings[step.node] = replace(listing, refusal=await self._provider.check(_machine(node)))

    async def _list(self, step: Look | FindPods) -> None:
        try:
            if isinstance(step, Look):
                await self._look(step)
            else:
                self.found[step] = await find_pods(self._context.kube, step)
        except ApiError as error:
            if error.passing:
                raise
            node = next(iter(self.listings), step.node if isinstance(step, Look) else "")
            message = f"what is on {node} cannot be listed: {error}"
            topics = [("drain", ""), ("call", node)]
            await self._take([Pause(topic, time.time(), 60, message, "ListingFailed") for topic in topics])

    async def _call(self, step: CallProvider) -> None:
        node, mark = step.node, step.mark
        ask = self._provider.remove if mark.stage is Stage.STOPPING else self._provider.power_on
        self._context.kube.require_lead()
        outcome = await ask(_machine(node), PoolRequest(mark.request_id, mark.handle))
        view, current = self._owner.view(), self._context.nodes.get(node.meta.key)
        if view and not view.pool.keeps_nodes:
            self._inspected = 0, None
            if isinstance(outcome, Refused) or (isinstance(outcome, Done) and current):
                self._being_deleted.discard(node.name)
            else:
                self._being_deleted.add(node.name)
        if view and current and mark_of(current) == mark:
            await self._take(after_call(view, current, mark, outcome))
