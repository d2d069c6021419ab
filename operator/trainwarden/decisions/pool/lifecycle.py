"""Takes a node one stage further: Draining, Stopping, Off, Starting, and back in service.

A stage is written to the node before it is acted on, so a kill at any point repeats a step or undoes
the drain. Once the provider may have been asked to remove a node, the node is uncordoned only when
that has been refused, followed by a power-on, or has plainly not happened.
"""

from trainwarden.api.base import format_duration, format_time
from trainwarden.api.monitor_reasons import ActionReason, Failure, ReadyReason
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.api.names import POWER_OFF_FAILED_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.decisions.pool.blockers import contents_blocker, must_leave, node_blocker
from trainwarden.decisions.pool.demand import NodeNeeds
from trainwarden.decisions.pool.rescheduling import rescheduling_blocker
from trainwarden.decisions.pool.snapshot import START_TIMEOUT, PoolSnapshot
from trainwarden.decisions.pool.steps import CallProvider, EmitEvent, Evict, ListNode, Pause, SetPower, Step
from trainwarden.decisions.reporting import pod_name
from trainwarden.decisions.scheduling import has_labels
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.pool_replies import Done, InProgress, Outcome, Refused, RetryAfter
from trainwarden.model.power import PowerState, Stage, undo_hint

BIND_GRACE = 6  # 5 s for pods that the scheduler had already placed, and 1 as `since` is in whole seconds
STOP_TIMEOUT = 15 * 60
_DOWN_GRACE = 60  # Kubernetes takes up to 50 s to notice that a node has gone
_NOT_READY_WAIT = 180
_MIN_UP_SECONDS = 90
_TERMINATION_SLACK = 60


def advance(snapshot: PoolSnapshot, needs: NodeNeeds, node: Node, power: PowerState) -> list[Step]:
    match power.stage:
        case Stage.DRAINING:
            return _drain(snapshot, needs, node, power)
        case Stage.STOPPING:
            return _stop(snapshot, needs, node, power)
        case Stage.OFF if node.ready and snapshot.pool.keeps_nodes:
            why = f"{node.name} was powered on by someone else; uncordoned it."
            return _uncordon(node, ActionReason.NODE_RETURNED, why)
        case Stage.OFF if node.ready and snapshot.now > power.since + STOP_TIMEOUT:
            if power.handle:
                return _report_stuck(snapshot, node)
            why = f"{node.name} is up, and was not deleted after all; uncordoned it."
            return _uncordon(node, ActionReason.NODE_RETURNED, why)
        case Stage.OFF:
            return _power_on(snapshot, needs, node, power) if node.name in needs.to_start else []
        case Stage.STARTING:
            return _start(snapshot, node, power)


def _uncordon(node: Node, reason: ActionReason, message: str, warning: bool = False) -> list[Step]:
    return [SetPower(node, None), EmitEvent(reason, message, node, warning)]


def awaits_round(snapshot: PoolSnapshot, power: PowerState) -> bool:
    """A node is removed only on a reading taken after its cordon."""
    return power.stage is Stage.DRAINING and snapshot.observation.attempted < power.since + 1


def _drain(snapshot: PoolSnapshot, needs: NodeNeeds, node: Node, power: PowerState) -> list[Step]:
    def abort(why: str, *, warning: bool = False) -> list[Step]:
        message = f"{node.name} stays on, and is uncordoned: {why}."
        pause = snapshot.back_off(("drain", node.name), why, first=snapshot.recheck_seconds)
        return [*_uncordon(node, ActionReason.DRAIN_ABORTED, message, warning), pause]

    if why := _abort_reason(snapshot, needs, node):
        return abort(why)
    is_settling = snapshot.now < power.since + BIND_GRACE
    if is_settling or awaits_round(snapshot, power) or snapshot.paused(("call", node.name)):
        return []
    if (contents := snapshot.contents_of(node.name)) is None:
        return [ListNode(node.name)]
    if why := contents_blocker(snapshot, node, contents):
        return abort(why)
    if not (pods := must_leave(contents)):
        return [SetPower(node, _enter(snapshot, power, Stage.STOPPING))]
    running = tuple(pod for pod in pods if not pod.meta.deleted)
    if snapshot.now > power.since + BIND_GRACE + snapshot.pool.drain_timeout.seconds:
        if running:
            refusal = snapshot.pauses.get(("call", node.name))
            why = (refusal and refusal.message) or f"pod {pod_name(running[0])} is still there"
            return abort(why, warning=True)
        if snapshot.now > max(pod.meta.deleted or 0 for pod in pods) + _TERMINATION_SLACK:
            return abort(f"pod {pod_name(pods[0])} does not terminate; check its finalizers", warning=True)
    if not running:
        return [Pause(("call", node.name), snapshot.now, 1, f"waiting for pod {pod_name(pods[0])} to end")]
    if blocker := rescheduling_blocker(snapshot, node, contents):
        return abort(blocker) if isinstance(blocker, str) else [blocker]
    return [Evict(node.name, running)]


def _abort_reason(snapshot: PoolSnapshot, needs: NodeNeeds, node: Node) -> str:
    if snapshot.spec.dry_run:
        return "dryRun was set"
    if not node.unschedulable:
        return "someone uncordoned it"
    if holders := snapshot.holders.get(node.name):
        return f"pod {pod_name(holders[0])} took a GPU on it"
    if pod := needs.wanted_by(node):
        return f"pod {pod_name(pod)} waits for GPUs that it has"
    if len(snapshot.working) < snapshot.min_nodes:
        return "the pool would fall below its minimum"
    if not snapshot.is_idle(node):
        return "its GPUs are no longer known to be idle"
    return node_blocker(snapshot, node)


def _enter(snapshot: PoolSnapshot, power: PowerState, stage: Stage) -> PowerState:
    if power.stage is Stage.STOPPING:
        power = updated(power, stop_asked=power.since if power.answered else snapshot.now)
    request_id = snapshot.new_id()
    return updated(power, stage=stage, since=snapshot.now, request_id=request_id, handle="", answered=False)


def _stop(snapshot: PoolSnapshot, needs: NodeNeeds, node: Node, power: PowerState) -> list[Step]:
    # A BMC answers only once its machine is off.
    keeps, is_off = snapshot.pool.keeps_nodes, power.answered and snapshot.pool.redfish is not None
    overdue = snapshot.now > power.since + (_NOT_READY_WAIT if is_off else STOP_TIMEOUT)
    if not node.ready and (power.answered or overdue):
        return [SetPower(node, updated(power, stage=Stage.OFF, since=snapshot.now, went_down=True))]
    if overdue and (keeps or not (power.handle or power.answered)):
        return _stop_failed(snapshot, node, power)
    if overdue and (steps := _report_stuck(snapshot, node)):
        return steps
    # A machine that is still shutting down would miss the power-on.
    going_down = power.under_way or is_off or (power.answered and snapshot.now < power.since + _DOWN_GRACE)
    if node.name in needs.to_start and not going_down:
        return _power_on(snapshot, needs, node, power)
    if power.answered or snapshot.paused(("call", node.name)):
        return []
    # Any repeat may be the one that gets through.
    if (contents := snapshot.contents_of(node.name)) is None:
        return [ListNode(node.name)]
    use = snapshot.observation.nodes.get(node.name)
    arrived = must_leave(contents) or contents_blocker(snapshot, node, contents) or not node.unschedulable
    in_use = (use and use.busy and not use.quiet_seconds()) or snapshot.gpu_with_memory_in_use(node)
    if keeps and not power.under_way and (arrived or in_use):
        why = f"Work arrived on {node.name} as it was being turned off; calling that off."
        starting = _enter(snapshot, power, Stage.STARTING)
        return [SetPower(node, starting), EmitEvent(ActionReason.DRAIN_ABORTED, why, node)]
    quiet = not node.ready or ((fresh := snapshot.use_of(node)) and fresh.quiet_seconds())
    if arrived or not quiet or snapshot.spec.dry_run or node_blocker(snapshot, node):
        why = "holding back its removal: it is no longer known to be idle and empty"
        return [Pause(("call", node.name), snapshot.now, min(10, snapshot.spec.interval.seconds), why)]
    return [CallProvider(node, power)]


def _report_stuck(snapshot: PoolSnapshot, node: Node) -> list[Step]:
    """A deletion that the cloud may have cannot be called off, so no pod may go there."""
    if snapshot.paused(("stuck", node.name)):
        return []
    message = f"The deletion of {node.name} has not ended, so it stays cordoned. Check the cloud's console."
    pause = Pause(("stuck", node.name), snapshot.now, STOP_TIMEOUT, message, ReadyReason.REMOVAL_STUCK)
    return [pause, EmitEvent(ReadyReason.REMOVAL_STUCK, message, node, warning=True)]


def _stop_failed(snapshot: PoolSnapshot, node: Node, power: PowerState) -> list[Step]:
    keeps = snapshot.pool.keeps_nodes
    # The power-off may have reached another machine. A power-on goes the same way, and brings that one back.
    ignored = keeps and (power.answered or power.under_way) and node.ready_changed <= power.since
    why = "it stayed up after a power-off, so it gets no other" if ignored else "its removal has not ended"
    message = f"{node.name} goes back to work: {why}. Check the pool's provider."
    annotations = {POWER_OFF_FAILED_ANNOTATION: format_time(snapshot.now)} if ignored else {}
    return [
        SetPower(node, _enter(snapshot, power, Stage.STARTING) if keeps else None, annotations),
        EmitEvent(ReadyReason.REMOVAL_FAILED, message, node, warning=True),
        snapshot.back_off(("drain", ""), message, ReadyReason.REMOVAL_FAILED),
    ]


def _power_on(snapshot: PoolSnapshot, needs: NodeNeeds, node: Node, power: PowerState) -> list[Step]:
    what = f"{node.name} on {start_reason(needs.to_start[node.name])}"
    if snapshot.spec.dry_run:
        message = f"Dry run: would power {what}."
        return report_dry_start(snapshot, node.name, ActionReason.WOULD_POWER_ON, message)
    starting = updated(_enter(snapshot, power, Stage.STARTING), went_down=power.went_down or not node.ready)
    return [SetPower(node, starting), EmitEvent(ActionReason.POWERING_ON, f"Powering {what}.", node)]


def _start(snapshot: PoolSnapshot, node: Node, power: PowerState) -> list[Step]:
    waited = snapshot.now - power.since
    if not node.ready and not power.went_down:
        # It was on its way down after all, and may have missed the first request.
        return [SetPower(node, updated(_enter(snapshot, power, Stage.STARTING), went_down=True))]
    # A webhook may carry out a power-off long after it accepted it, and ignore the power-on meanwhile.
    stayed_up = waited > _MIN_UP_SECONDS and snapshot.now > power.stop_asked + STOP_TIMEOUT
    if node.ready and (power.went_down or stayed_up) and (node.gpus or waited > START_TIMEOUT):
        return _uncordon(node, ActionReason.NODE_STARTED, f"{node.name} is up, and uncordoned.")
    if waited > START_TIMEOUT:
        why = f"it was not Ready {format_duration(START_TIMEOUT)} after it was powered on. Check the machine."
        return _start_failed(snapshot, node, power, ReadyReason.START_FAILED, why)
    return [] if power.answered or snapshot.paused(("call", node.name)) else [CallProvider(node, power)]


def _start_failed(
    snapshot: PoolSnapshot, node: Node, power: PowerState, reason: Failure, why: str
) -> list[Step]:
    message = f"{node.name} did not start: {why}"
    still_up = node.ready and not power.went_down
    off = updated(power, stage=Stage.OFF, since=snapshot.now, start_failed=True)
    return [
        SetPower(node, updated(power, answered=True) if still_up else off),
        EmitEvent(reason, message, node, warning=True),
        snapshot.back_off(("start", node.name), message, reason),
    ]


def after_call(snapshot: PoolSnapshot, node: Node, power: PowerState, outcome: Outcome) -> list[Step]:
    """`node` is as it stands after the call."""
    stopping = power.stage is Stage.STOPPING
    match outcome:
        case InProgress(handle, message, seconds):
            write = [SetPower(node, updated(power, handle=handle))] if handle != power.handle else []
            return [*write, Pause(("call", node.name), snapshot.now, seconds, message)]
        case RetryAfter(cause, message, seconds):
            return [Pause(("call", node.name), snapshot.now, seconds, message, cause)]
        case Refused(cause, message) if stopping:
            message = f"{node.name} could not be removed: {message}"
            return [
                # If it is down, an earlier attempt got through.
                SetPower(node, None if node.ready else updated(power, answered=True, handle="")),
                EmitEvent(cause, message, node, warning=True),
                snapshot.back_off(("drain", ""), message, cause),
            ]
        case Refused(cause, message):
            return _start_failed(snapshot, node, power, cause, message)
        case Done() if stopping:
            answered = updated(power, answered=True, handle="", since=snapshot.now)
            return [SetPower(node, answered), removal_event(snapshot, node.name, node)]
        case _:
            return [SetPower(node, updated(power, answered=True, handle=""))]


def removal_event(snapshot: PoolSnapshot, name: str, node: Node | None = None) -> EmitEvent:
    what = f"{name}, idle for {format_duration(snapshot.spec.pool_idle_seconds)}"
    if snapshot.pool.keeps_nodes:
        message = f"Powered off {what}. Pods that need it bring it back."
        return EmitEvent(ActionReason.POWERED_OFF, message, node)
    return EmitEvent(ActionReason.NODE_REMOVED, f"Deleted the machine of {what}.", node)


def is_orphan(node: Node, spec: GPUMonitorSpec | None) -> bool:
    """Whether the monitor that cordoned it has gone, has lost its pool, or no longer selects it."""
    return not (spec and spec.pool and has_labels(node.meta.labels, spec.node_selector))


def advance_orphan(node: Node, power: PowerState, now: float) -> list[SetPower | EmitEvent]:
    # A removal that the provider may have taken up can end at any time, and nobody follows it any more.
    stop_expired = now > power.since + STOP_TIMEOUT and not (power.stage is Stage.STOPPING and power.handle)
    if power.stage is Stage.DRAINING or (node.ready and (power.went_down or stop_expired)):
        message = f"Uncordoned {node.name}, which no GPUMonitor's pool has any more."
        return [SetPower(node, None), EmitEvent(ActionReason.NODE_RELEASED, message, node)]
    if power.monitor:
        message = f"{node.name} is left off: GPUMonitor {power.monitor} no longer manages it."
        event = EmitEvent(ActionReason.LEFT_OFF, f"{message} {undo_hint(node.name)}", node, warning=True)
        return [event, SetPower(node, updated(power, monitor=""))]
    if not node.ready and not power.went_down:
        return [SetPower(node, updated(power, stage=Stage.OFF, since=now, went_down=True))]
    return []


def start_reason(pod: Pod | None) -> str:
    return f"for pod {pod_name(pod)}" if pod else "to reach minNodes"


def report_dry_start(snapshot: PoolSnapshot, name: str, reason: ActionReason, message: str) -> list[Step]:
    """Reports a start that would be made, once an hour."""
    pause = Pause(("dry-start", name), snapshot.now, 3600)
    return [] if snapshot.paused(pause.key) else [EmitEvent(reason, message), pause]
