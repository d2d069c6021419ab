"""Decides a pool's next few steps. The controller takes them, and asks again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from trainwarden.api.base import format_duration
from trainwarden.api.monitor_status import Growth
from trainwarden.api.updating import updated
from trainwarden.decisions.pool.blockers import node_blocker, ownership_blocker, resident_blocker
from trainwarden.decisions.pool.demand import Need, need_of, ordered_nodes, pool_size
from trainwarden.decisions.pool.lifecycle import SETTLE, STOP_TIMEOUT, advance, awaits_round, dry_run, purpose
from trainwarden.decisions.pool.rescheduling import homeless
from trainwarden.decisions.pool.shape import new_node, once_back
from trainwarden.decisions.pool.snapshot import START_TIMEOUT, PoolSnapshot
from trainwarden.decisions.pool.steps import (
    EmitEvent,
    Grow,
    Look,
    Pause,
    RecordData,
    SetGrowth,
    SetMark,
    Step,
    WithdrawOrder,
)
from trainwarden.decisions.reporting import Event, pod_name
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import InProgress, Outcome, PoolCause, Refused, RetryAfter
from trainwarden.model.power import PowerMark, Stage, by_hand, mark_of

RECORDING = ("record", "")

_GROWTH = ("start", "")
_GROWTH_CALL = ("call", "")
_WITHDRAWAL = ("withdraw", "")
_WITHDRAWAL_POLL = 15
_IN_TRANSIT_POLL = 5


@dataclass(frozen=True, slots=True)
class PoolPlan:
    steps: list[Step]
    kept_on: dict[str, str] = field(default_factory=dict)  # idle nodes, and why
    remark: str = ""  # on the pool as a whole
    promised: list[Node] = field(default_factory=list)  # for other pools to count on
    wants_round: bool = False
    wake: float | None = None  # when time alone may change the plan


def plan(view: PoolSnapshot) -> PoolPlan:
    need = need_of(view)
    kept_on: dict[str, str] = {}
    spare = _spare_nodes(view, need, kept_on)
    steps = next(filter(None, _proposals(view, need, spare)), [])
    if view.growth or _is_removing(view):
        turn = "the pool is growing" if view.growth else "nodes go one at a time"
        kept_on.update((node.name, f"{turn}, and its turn will come") for node in spare)
    moving = view.at(Stage.DRAINING, Stage.STOPPING, Stage.STARTING)
    times = [pause.until for pause in view.pauses.values()] + [mark.since + SETTLE for _, mark in moving]
    if moving or view.growth or need.waiting:
        times.append(view.now + _IN_TRANSIT_POLL)
    return PoolPlan(
        steps,
        kept_on,
        _remark(view, need),
        _promised(view, need),
        wants_round=any(awaits_round(view, mark) and view.now >= mark.since + SETTLE for _, mark in moving),
        wake=min((time for time in times if view.now < time < math.inf), default=None),
    )


def _proposals(view: PoolSnapshot, need: Need, spare: list[Node]) -> Iterator[list[Step]]:
    if view.unrecorded and not view.paused(RECORDING):
        yield [RecordData(tuple(view.unrecorded))]
    for node in view.members:
        if node.parked and (mark := mark_of(node)) and not mark.monitor and not ownership_blocker(view, node):
            yield [SetMark(node, updated(mark, monitor=view.name))]
    for node, mark in view.marked:
        yield advance(view, need, node, mark)
    yield _grow(view, need)
    if _should_withdraw(view):
        yield [WithdrawOrder()]
    # One at a time, and never while growing: a cloud's target size is absolute.
    if spare and not _is_removing(view) and not view.growth:
        yield _begin_drain(view, spare[0])
    for node in view.selected:
        # A dry run reports a node once for each spell of idleness.
        if (
            view.paused(topic := ("dry-run", node.name))
            and view.quiet_seconds(node) < view.spec.pool_idle_seconds
        ):
            yield [Pause(topic, view.now, 0)]


def _is_removing(view: PoolSnapshot) -> bool:
    return any(not mark.answered for _, mark in view.at(Stage.DRAINING, Stage.STOPPING))


def _should_withdraw(view: PoolSnapshot) -> bool:
    is_busy = view.growth or view.at(Stage.STOPPING) or view.paused(_WITHDRAWAL)
    has_order = view.inventory and view.inventory.failed_order and not view.inventory.owner
    return bool(has_order and not is_busy and not view.spec.dry_run)


def after_withdrawal(view: PoolSnapshot, refusal: RetryAfter | Refused | None) -> list[Step]:
    if isinstance(refusal, Refused):
        return [view.back_off(_WITHDRAWAL, refusal.message, refusal.cause)]
    return [Pause(_WITHDRAWAL, view.now, refusal.seconds if refusal else _WITHDRAWAL_POLL)]


def _spare_nodes(view: PoolSnapshot, need: Need, kept_on: dict[str, str]) -> list[Node]:
    """The nodes that may be drained, longest idle first. Notes why each other idle one may not."""
    quiet = {node.name: view.quiet_seconds(node) for node in view.selected if not node.parked}
    idle_for = view.spec.pool_idle_seconds
    above_floor = sum(not view.paused(("dry-run", node.name)) for node in view.working) > view.floor
    spare = []
    for node in view.selected:
        if quiet.get(node.name, 0) < min(idle_for, view.spec.idle.for_.seconds):
            continue
        if why := node_blocker(view, node):
            kept_on[node.name] = why
        elif node.unschedulable:
            kept_on[node.name] = "someone else has cordoned it; uncordon it to let it go"
        elif quiet[node.name] < idle_for:
            kept_on[node.name] = f"pool.idleFor is {format_duration(idle_for)}, and it goes after that"
        elif pod := need.wanted_by(node):
            kept_on[node.name] = f"pod {pod_name(pod)} waits for GPUs that it has; see that pod's Events"
        elif pause := view.paused(("dry-run", node.name), ("drain", node.name), ("drain", "")):
            kept_on[node.name] = pause.message
        elif lost := next((other.name for other, mark in view.marked if mark.start_failed), None):
            kept_on[node.name] = (
                f"{lost} did not come back when it was powered on, and this one might not either; "
                "bring that one up, or delete its Node"
            )
        elif not above_floor:
            kept_on[node.name] = f"the pool is at its minimum of {view.floor}; " + (
                "lower pool.minNodes" if view.floor == view.pool.min_nodes else "the platform allows no fewer"
            )
        else:
            spare.append(node)
    return sorted(spare, key=lambda node: -quiet[node.name])


def _begin_drain(view: PoolSnapshot, node: Node) -> list[Step]:
    if (listing := view.listing(node.name)) is None:
        return [Look(node.name, ask_provider=True)]
    topic = "drain", node.name
    why = resident_blocker(view, node, listing) or homeless(view, node, listing)
    if not isinstance(why, str):
        return [why]
    if why:
        return [Pause(topic, view.now, view.recheck_seconds, why)]
    if isinstance(refusal := listing.refusal, RetryAfter):
        trouble = "" if refusal.cause is PoolCause.BUSY else refusal.cause
        return [Pause(topic, view.now, max(refusal.seconds, view.recheck_seconds), refusal.message, trouble)]
    if refusal:  # a BMC may lock an account that keeps failing to log in
        return [view.back_off(topic, refusal.message, refusal.cause)]
    idle = f"idle for {format_duration(view.spec.pool_idle_seconds)}"
    if view.spec.dry_run:
        return [
            EmitEvent(Event("WouldTurnOff", f"Dry run: would drain and turn off {node.name}, {idle}.")),
            Pause(
                ("dry-run", node.name), view.now, math.inf, "this is a dry run; remove dryRun to let it go"
            ),
        ]
    note = f"Cordoned by GPUMonitor {view.name}. {by_hand(node.name)}"
    mark = PowerMark(monitor=view.name, stage=Stage.DRAINING, since=view.now, gpus=dict(node.gpus), note=note)
    return [
        SetMark(node, mark),
        Pause(("call", node.name), view.now, 0),  # forgets what held up the last drain
        EmitEvent(Event("Draining", f"Cordoned {node.name}, {idle}, to turn it off."), node),
    ]


def _may_add(view: PoolSnapshot) -> bool:
    return bool(view.inventory and not view.inventory.owner and not view.paused(_GROWTH))


def _grow(view: PoolSnapshot, need: Need) -> list[Step]:
    if growth := view.growth:
        if view.now > growth.since + START_TIMEOUT:
            why = (
                f"the order was still open after {format_duration(START_TIMEOUT)}. Check the cloud's console."
            )
            return _growth_failed(view, growth, "GrowthTimedOut", why)
        if view.spec.dry_run or view.pool.keeps_nodes:
            return [SetGrowth(None)]
        return [] if view.paused(_GROWTH_CALL) else [Grow(growth)]
    # Until the cloud has answered a removal, its size is in doubt.
    in_doubt = any(
        not mark.answered and view.now < mark.since + STOP_TIMEOUT for _, mark in view.at(Stage.STOPPING)
    )
    if not need.add or not _may_add(view) or in_doubt:
        return []
    size = pool_size(view) + len(need.add)
    change = f"the pool from {size - len(need.add)} to {size} nodes {purpose(need.add[0])}"
    if view.spec.dry_run:
        return dry_run(view, "", Event("WouldGrow", f"Dry run: would grow {change}."))
    return [
        SetGrowth(Growth(request_id=view.new_id(), size=size, since=view.now)),
        EmitEvent(Event("Growing", f"Growing {change}.")),
    ]


def after_growth_call(view: PoolSnapshot, growth: Growth, outcome: Outcome) -> list[Step]:
    match outcome:
        case InProgress(handle, message, seconds):
            return [
                SetGrowth(updated(growth, handle=handle)),
                Pause(_GROWTH_CALL, view.now, seconds, message),
            ]
        case RetryAfter(cause, message, seconds):
            return [Pause(_GROWTH_CALL, view.now, seconds, message, cause)]
        case Refused(cause, message):
            return _growth_failed(view, growth, cause, message)
        case _:
            return [SetGrowth(None)]


def _growth_failed(view: PoolSnapshot, growth: Growth, reason: str, why: str) -> list[Step]:
    notice = Event(reason, f"The pool could not grow to {growth.size} nodes: {why}", warning=True)
    return [view.back_off(_GROWTH, notice.message, reason), SetGrowth(None), EmitEvent(notice)]


def _promised(view: PoolSnapshot, need: Need) -> list[Node]:
    if view.spec.dry_run:
        return []
    woken = [once_back(node, mark) for node, mark in view.marked if node.name in need.wake]
    added = list(filter(None, [new_node(view, "new")])) * len(need.add) if need.add and _may_add(view) else []
    return [*woken, *added, *([] if view.not_joining else ordered_nodes(view))]


def _remark(view: PoolSnapshot, need: Need) -> str:
    if view.inventory and view.inventory.owner:
        return f"{view.inventory.owner} owns the pool, and is left to add and remove its nodes."
    if need.beyond_max:
        return f"Pod {pod_name(need.beyond_max)} waits for GPUs, but the pool is at maxNodes."
    if not view.pool.keeps_nodes and not view.working and not new_node(view, "new"):
        return (
            "The pool cannot grow for waiting pods until a node of it has been seen. Set pool.nodeTemplate."
        )
    if view.growth or (view.inventory and view.inventory.starting):
        return "Waiting for new machines to join the cluster."
    return ""
