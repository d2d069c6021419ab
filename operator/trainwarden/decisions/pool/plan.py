"""Decides a pool's next few steps. The controller takes them, and asks again."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from trainwarden.api.base import format_duration
from trainwarden.api.monitor_reasons import ActionReason, Failure, PoolCause, ReadyReason
from trainwarden.api.monitor_status import Growth
from trainwarden.api.updating import updated
from trainwarden.decisions.pool.blockers import contents_blocker, node_blocker, ownership_blocker
from trainwarden.decisions.pool.demand import NodeNeeds, node_needs, pool_size, requested_nodes
from trainwarden.decisions.pool.lifecycle import (
    BIND_GRACE,
    STOP_TIMEOUT,
    advance,
    awaits_round,
    report_dry_start,
    start_reason,
)
from trainwarden.decisions.pool.rescheduling import rescheduling_blocker
from trainwarden.decisions.pool.shape import new_node, new_nodes, when_started
from trainwarden.decisions.pool.snapshot import START_TIMEOUT, PoolSnapshot
from trainwarden.decisions.pool.steps import (
    AnnotateLocalData,
    CancelGrowth,
    EmitEvent,
    Grow,
    ListNode,
    Pause,
    PauseKey,
    SetGrowth,
    SetPower,
    Step,
)
from trainwarden.decisions.reporting import pod_name
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import InProgress, Outcome, Refused, RetryAfter
from trainwarden.model.power import PowerState, Stage, power_state_of, undo_hint

_GROWTH: PauseKey = "start", ""
_GROWTH_CALL: PauseKey = "call", ""
_CANCEL: PauseKey = "cancel", ""
_CANCEL_POLL = 15
_TRANSITION_POLL = 5


@dataclass(frozen=True, slots=True)
class PoolPlan:
    steps: list[Step]
    kept_on: dict[str, str] = field(default_factory=dict)  # idle nodes, and why
    summary: str = ""  # on the pool as a whole
    expected_nodes: Sequence[Node] = ()  # being started or added, for other pools to count on
    wants_round: bool = False
    requeue_at: float | None = None  # when time alone may change the plan


def plan(snapshot: PoolSnapshot) -> PoolPlan:
    needs = node_needs(snapshot)
    blockers = _idle_nodes(snapshot, needs)
    kept_on = {node.name: why for node, why in blockers if why}
    spare = sorted((node for node, why in blockers if not why), key=snapshot.quiet_seconds, reverse=True)
    steps = next(filter(None, _candidate_steps(snapshot, needs, spare)), [])
    if snapshot.growth or _is_removing(snapshot):
        turn = "the pool is growing" if snapshot.growth else "nodes go one at a time"
        kept_on.update((node.name, f"{turn}, and its turn will come") for node in spare)
    moving = [power for _, power in snapshot.in_stage(Stage.DRAINING, Stage.STOPPING, Stage.STARTING)]
    times = [pause.until for pause in snapshot.pauses.values()]
    times += [power.since + BIND_GRACE for power in moving]
    if moving or snapshot.growth or needs.pending:
        times.append(snapshot.now + _TRANSITION_POLL)
    settled = (power for power in moving if snapshot.now >= power.since + BIND_GRACE)
    return PoolPlan(
        steps,
        kept_on,
        _summary(snapshot, needs),
        _expected_nodes(snapshot, needs),
        wants_round=any(awaits_round(snapshot, power) for power in settled),
        requeue_at=min((time for time in times if snapshot.now < time < math.inf), default=None),
    )


def _candidate_steps(snapshot: PoolSnapshot, needs: NodeNeeds, spare: list[Node]) -> Iterator[list[Step]]:
    if snapshot.pending_writers and not snapshot.paused(("annotate", "")):
        yield [AnnotateLocalData(tuple(snapshot.pending_writers))]
    for node in snapshot.members:
        if (power := power_state_of(node)) and not power.monitor and not ownership_blocker(snapshot, node):
            yield [SetPower(node, updated(power, monitor=snapshot.name))]
    for node, power in snapshot.scaled_down:
        yield advance(snapshot, needs, node, power)
    yield _grow(snapshot, needs)
    if _should_cancel(snapshot):
        yield [CancelGrowth()]
    # One at a time, and never while growing: a cloud's target size is absolute.
    if spare and not _is_removing(snapshot) and not snapshot.growth:
        yield _begin_drain(snapshot, spare[0])
    for node in snapshot.selected:
        # A dry run reports a node once for each period of idleness.
        if (reported := snapshot.paused(("dry-stop", node.name))) and not snapshot.is_idle(node):
            yield [Pause(reported.key, snapshot.now, 0)]


def _is_removing(snapshot: PoolSnapshot) -> bool:
    return any(not power.answered for _, power in snapshot.in_stage(Stage.DRAINING, Stage.STOPPING))


def _should_cancel(snapshot: PoolSnapshot) -> bool:
    is_busy = snapshot.growth or snapshot.in_stage(Stage.STOPPING) or snapshot.paused(_CANCEL)
    has_failed = snapshot.inventory and snapshot.inventory.failed_growth and not snapshot.inventory.owner
    return bool(has_failed and not is_busy and not snapshot.spec.dry_run)


def after_cancel(snapshot: PoolSnapshot, refusal: RetryAfter | Refused | None) -> list[Step]:
    if isinstance(refusal, Refused):
        return [snapshot.back_off(_CANCEL, refusal.message, refusal.cause)]
    return [Pause(_CANCEL, snapshot.now, refusal.seconds if refusal else _CANCEL_POLL)]


def _idle_nodes(snapshot: PoolSnapshot, needs: NodeNeeds) -> list[tuple[Node, str]]:
    """Each with what keeps it on, or with nothing if it may be drained."""
    least = min(snapshot.spec.pool_idle_seconds, snapshot.spec.idle.for_.seconds)
    idle = (
        node
        for node in snapshot.selected
        if not node.is_scaled_down and snapshot.quiet_seconds(node) >= least
    )
    pool_wide = _pool_blocker(snapshot)
    return [(node, _idle_blocker(snapshot, needs, node) or pool_wide) for node in idle]


def _idle_blocker(snapshot: PoolSnapshot, needs: NodeNeeds, node: Node) -> str:
    if why := node_blocker(snapshot, node):
        return why
    if node.unschedulable:
        return "someone else has cordoned it; uncordon it to let it go"
    if not snapshot.is_idle(node):
        return f"pool.idleFor is {format_duration(snapshot.spec.pool_idle_seconds)}, and it goes after that"
    if pod := needs.wanted_by(node):
        return f"pod {pod_name(pod)} waits for GPUs that it has; see that pod's Events"
    pause = snapshot.paused(("dry-stop", node.name), ("drain", node.name), ("drain", ""))
    return (pause.message or "its drain is backing off") if pause else ""


def _pool_blocker(snapshot: PoolSnapshot) -> str:
    if lost := next((node.name for node, power in snapshot.scaled_down if power.start_failed), None):
        return (
            f"{lost} did not come back when it was powered on, and this one might not either; "
            "bring that one up, or delete its Node"
        )
    least = snapshot.min_nodes
    if sum(not snapshot.paused(("dry-stop", node.name)) for node in snapshot.working) <= least:
        fix = "lower pool.minNodes" if least == snapshot.pool.min_nodes else "the platform allows no fewer"
        return f"the pool is at its minimum of {least}; {fix}"
    return ""


def _begin_drain(snapshot: PoolSnapshot, node: Node) -> list[Step]:
    if (contents := snapshot.contents_of(node.name)) is None:
        return [ListNode(node.name, ask_provider=True)]
    key: PauseKey = "drain", node.name
    if why := contents_blocker(snapshot, node, contents) or rescheduling_blocker(snapshot, node, contents):
        return [Pause(key, snapshot.now, snapshot.recheck_seconds, why) if isinstance(why, str) else why]
    if isinstance(refusal := contents.refusal, RetryAfter):
        cause = None if refusal.cause is PoolCause.BUSY else refusal.cause
        seconds = max(refusal.seconds, snapshot.recheck_seconds)
        return [Pause(key, snapshot.now, seconds, refusal.message, cause)]
    if refusal:  # a BMC may lock an account that keeps failing to log in
        return [snapshot.back_off(key, refusal.message, refusal.cause)]
    what = f"{node.name}, idle for {format_duration(snapshot.spec.pool_idle_seconds)}"
    if snapshot.spec.dry_run:
        why = "this is a dry run; remove dryRun to let it go"
        event = EmitEvent(ActionReason.WOULD_TURN_OFF, f"Dry run: would drain and turn off {what}.")
        return [event, Pause(("dry-stop", node.name), snapshot.now, math.inf, why)]
    note = f"Cordoned by GPUMonitor {snapshot.name}. {undo_hint(node.name)}"
    power = PowerState(monitor=snapshot.name, stage=Stage.DRAINING, since=snapshot.now, gpus=dict(node.gpus))
    return [
        SetPower(node, updated(power, note=note, gpu_memory=dict(node.gpu_memory))),
        Pause(("call", node.name), snapshot.now, 0),  # forgets what held up the last drain
        EmitEvent(ActionReason.DRAINING, f"Cordoned {what}, to turn it off.", node),
    ]


def _may_add(snapshot: PoolSnapshot) -> bool:
    return bool(snapshot.inventory and not snapshot.inventory.owner and not snapshot.paused(_GROWTH))


def _grow(snapshot: PoolSnapshot, needs: NodeNeeds) -> list[Step]:
    if growth := snapshot.growth:
        if snapshot.now > growth.since + START_TIMEOUT:
            why = f"the cloud had not finished after {format_duration(START_TIMEOUT)}. Check its console."
            return _growth_failed(snapshot, growth, ReadyReason.GROWTH_TIMED_OUT, why)
        if snapshot.spec.dry_run or snapshot.pool.keeps_nodes:
            return [SetGrowth(None)]
        return [] if snapshot.paused(_GROWTH_CALL) else [Grow(growth)]
    # Until the cloud has answered a removal, its size is in doubt.
    removals = (power for _, power in snapshot.in_stage(Stage.STOPPING) if not power.answered)
    in_doubt = any(snapshot.now < power.since + STOP_TIMEOUT for power in removals)
    if not needs.to_add or not _may_add(snapshot) or in_doubt:
        return []
    size = pool_size(snapshot) + len(needs.to_add)
    change = f"the pool from {size - len(needs.to_add)} to {size} nodes {start_reason(needs.to_add[0])}"
    if snapshot.spec.dry_run:
        return report_dry_start(snapshot, "", ActionReason.WOULD_GROW, f"Dry run: would grow {change}.")
    growth = Growth(request_id=snapshot.new_id(), size=size, since=snapshot.now)
    return [SetGrowth(growth), EmitEvent(ActionReason.GROWING, f"Growing {change}.")]


def after_growth_call(snapshot: PoolSnapshot, growth: Growth, outcome: Outcome) -> list[Step]:
    match outcome:
        case InProgress(handle, message, seconds):
            pause = Pause(_GROWTH_CALL, snapshot.now, seconds, message)
            return [SetGrowth(updated(growth, handle=handle)), pause]
        case RetryAfter(cause, message, seconds):
            return [Pause(_GROWTH_CALL, snapshot.now, seconds, message, cause)]
        case Refused(cause, message):
            return _growth_failed(snapshot, growth, cause, message)
        case _:
            return [SetGrowth(None)]


def _growth_failed(snapshot: PoolSnapshot, growth: Growth, reason: Failure, why: str) -> list[Step]:
    message = f"The pool could not grow to {growth.size} nodes: {why}"
    event = EmitEvent(reason, message, warning=True)
    return [snapshot.back_off(_GROWTH, message, reason), SetGrowth(None), event]


def _expected_nodes(snapshot: PoolSnapshot, needs: NodeNeeds) -> list[Node]:
    if snapshot.spec.dry_run:
        return []
    started = [
        when_started(node, power) for node, power in snapshot.scaled_down if node.name in needs.to_start
    ]
    added = new_nodes(snapshot, len(needs.to_add)) if _may_add(snapshot) else []
    return [*started, *added, *([] if snapshot.provider_problem else requested_nodes(snapshot))]


def _summary(snapshot: PoolSnapshot, needs: NodeNeeds) -> str:
    if snapshot.inventory and snapshot.inventory.owner:
        return f"{snapshot.inventory.owner} owns the pool, and is left to add and remove its nodes."
    if needs.beyond_max:
        return f"Pod {pod_name(needs.beyond_max)} waits for GPUs, but the pool is at maxNodes."
    if not snapshot.pool.keeps_nodes and not snapshot.working and not new_node(snapshot, "new"):
        return "The pool cannot grow for pending pods until it has had a node. Set pool.nodeTemplate."
    if snapshot.growth or (snapshot.inventory and snapshot.inventory.starting):
        return "Waiting for new machines to join the cluster."
    return ""
