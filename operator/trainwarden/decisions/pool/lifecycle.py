"""Takes a marked node one step further: Draining, Stopping, Off, Starting, and back to work.

The mark is written before what it announces is done, so a kill at any point repeats a step or undoes
the drain. Once the provider may have been asked to remove a node, the node is uncordoned only when
that has been refused, countermanded, or has plainly not happened.
"""

from trainwarden.api.base import format_duration, format_time
from trainwarden.api.names import POWER_OFF_FAILED_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.decisions.pool.blockers import must_leave, node_blocker, resident_blocker
from trainwarden.decisions.pool.demand import Need
from trainwarden.decisions.pool.rescheduling import homeless
from trainwarden.decisions.pool.snapshot import START_TIMEOUT, PoolSnapshot
from trainwarden.decisions.pool.steps import CallProvider, EmitEvent, Evict, Look, Pause, SetMark, Step
from trainwarden.decisions.reporting import Event, pod_name
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.pool_replies import Done, InProgress, Outcome, Refused, RetryAfter
from trainwarden.model.power import PowerMark, Stage, by_hand

SETTLE = 6  # 5 s for pods that the scheduler had already placed, and 1 since marks keep whole seconds
STOP_TIMEOUT = 15 * 60
_GOING_DOWN = 60  # Kubernetes takes up to 50 s to notice that a node has gone
_NOTICED_DOWN = 180
_STAYING_UP = 90
_TERMINATION_SLACK = 60


def advance(view: PoolSnapshot, need: Need, node: Node, mark: PowerMark) -> list[Step]:
    match mark.stage:
        case Stage.DRAINING:
            return _drain(view, need, node, mark)
        case Stage.STOPPING:
            return _stop(view, need, node, mark)
        case Stage.OFF if node.ready and view.pool.keeps_nodes:
            return release(
                node, "NodeReturned", f"{node.name} was powered on by someone else; uncordoned it."
            )
        case Stage.OFF if node.ready and view.now > mark.since + STOP_TIMEOUT:
            why = f"{node.name} is up, and was not deleted after all; uncordoned it."
            return _stuck(view, node) if mark.handle else release(node, "NodeReturned", why)
        case Stage.OFF:
            return _wake(view, need, node, mark) if node.name in need.wake else []
        case Stage.STARTING:
            return _start(view, node, mark)


def release(node: Node, reason: str, message: str, *, warning: bool = False) -> list[Step]:
    return [SetMark(node, None), EmitEvent(Event(reason, message, warning), node)]


def awaits_round(view: PoolSnapshot, mark: PowerMark) -> bool:
    """A node is removed only on a reading taken after its cordon."""
    return mark.stage is Stage.DRAINING and view.seen.attempted < mark.since + 1


def _drain(view: PoolSnapshot, need: Need, node: Node, mark: PowerMark) -> list[Step]:
    def give_up(why: str, *, warning: bool = False) -> list[Step]:
        steps = release(
            node, "DrainAborted", f"{node.name} stays on, and is uncordoned: {why}.", warning=warning
        )
        return [*steps, view.back_off(("drain", node.name), why, first=view.recheck_seconds)]

    if why := _no_longer_spare(view, need, node):
        return give_up(why)
    if view.now < mark.since + SETTLE or awaits_round(view, mark) or view.paused(("call", node.name)):
        return []
    if (listing := view.listing(node.name)) is None:
        return [Look(node.name)]
    if why := resident_blocker(view, node, listing):
        return give_up(why)
    pods = [resident.pod for resident in must_leave(listing)]
    if not pods:
        return [SetMark(node, _begin(view, mark, Stage.STOPPING))]
    running = tuple(pod for pod in pods if not pod.meta.deleted)
    if view.now > mark.since + SETTLE + view.pool.drain_timeout.seconds:
        refusal = view.pauses.get(("call", node.name))
        if running:
            return give_up(
                (refusal and refusal.message) or f"pod {pod_name(running[0])} is still there", warning=True
            )
        if view.now > max(pod.meta.deleted or 0 for pod in pods) + _TERMINATION_SLACK:
            return give_up(f"pod {pod_name(pods[0])} does not terminate; check its finalizers", warning=True)
    if not running:
        return [Pause(("call", node.name), view.now, 1, f"waiting for pod {pod_name(pods[0])} to end")]
    stranded = homeless(view, node, listing)
    if not isinstance(stranded, str):
        return [stranded]
    return give_up(stranded) if stranded else [Evict(node.name, running)]


def _no_longer_spare(view: PoolSnapshot, need: Need, node: Node) -> str:
    if view.spec.dry_run:
        return "dryRun was set"
    if not node.unschedulable:
        return "someone uncordoned it"
    if holders := view.holders.get(node.name):
        return f"pod {pod_name(holders[0])} took a GPU on it"
    if pod := need.wanted_by(node):
        return f"pod {pod_name(pod)} waits for GPUs that it has"
    if len(view.working) < view.floor:
        return "the pool would fall below its minimum"
    if view.quiet_seconds(node) < view.spec.pool_idle_seconds:
        return "its GPUs are no longer known to be idle"
    return node_blocker(view, node)


def _begin(view: PoolSnapshot, mark: PowerMark, stage: Stage) -> PowerMark:
    if mark.stage is Stage.STOPPING:
        mark = updated(mark, stop_asked=mark.since if mark.answered else view.now)
    return updated(mark, stage=stage, since=view.now, request_id=view.new_id(), handle="", answered=False)


def _stop(view: PoolSnapshot, need: Need, node: Node, mark: PowerMark) -> list[Step]:
    # A BMC answers only once its machine is off.
    keeps, said_off = view.pool.keeps_nodes, mark.answered and view.pool.redfish is not None
    overdue = view.now > mark.since + (_NOTICED_DOWN if said_off else STOP_TIMEOUT)
    if not node.ready and (mark.answered or overdue):
        return [SetMark(node, updated(mark, stage=Stage.OFF, since=view.now, went_down=True))]
    if overdue and (keeps or not (mark.handle or mark.answered)):
        return _stop_failed(view, node, mark)
    if overdue and (steps := _stuck(view, node)):
        return steps
    # A machine that is still shutting down would miss the order to start.
    going_down = mark.under_way or said_off or (mark.answered and view.now < mark.since + _GOING_DOWN)
    if node.name in need.wake and not going_down:
        return _wake(view, need, node, mark)
    if mark.answered or view.paused(("call", node.name)):
        return []
    # Any repeat may be the one that gets through.
    if (listing := view.listing(node.name)) is None:
        return [Look(node.name)]
    use = view.seen.nodes.get(node.name)
    arrived = must_leave(listing) or resident_blocker(view, node, listing) or not node.unschedulable
    in_use = (use and use.busy and not use.quiet_seconds()) or view.gpu_with_memory_in_use(node)
    if keeps and not mark.under_way and (arrived or in_use):
        why = f"Work arrived on {node.name} as it was being turned off; calling that off."
        return [
            SetMark(node, _begin(view, mark, Stage.STARTING)),
            EmitEvent(Event("DrainAborted", why), node),
        ]
    quiet = not node.ready or (use and view.seen.current(view.spec, view.now) and use.quiet_seconds())
    if arrived or not quiet or view.spec.dry_run or node_blocker(view, node):
        why = "holding back its removal: it is no longer known to be idle and empty"
        return [Pause(("call", node.name), view.now, min(10, view.spec.interval.seconds), why)]
    return [CallProvider(node, mark)]


def _stuck(view: PoolSnapshot, node: Node) -> list[Step]:
    """A deletion that the cloud may have cannot be called off, so no pod may go there."""
    if view.paused(topic := ("overdue", node.name)):
        return []
    message = f"The deletion of {node.name} has not ended, so it stays cordoned. Check the cloud's console."
    pause = Pause(topic, view.now, STOP_TIMEOUT, message, "RemovalStuck")
    return [pause, EmitEvent(Event(pause.trouble, message, warning=True), node)]


def _stop_failed(view: PoolSnapshot, node: Node, mark: PowerMark) -> list[Step]:
    keeps = view.pool.keeps_nodes
    # The order may have reached another machine. The power-on goes the same way, and brings that one back.
    ignored = keeps and (mark.answered or mark.under_way) and node.ready_changed <= mark.since
    why = (
        "it stayed up after its power-off, so none is tried again" if ignored else "its removal has not ended"
    )
    notice = Event("RemovalFailed", f"{node.name} goes back to work: {why}. Check the pool's provider.", True)
    return [
        SetMark(
            node,
            _begin(view, mark, Stage.STARTING) if keeps else None,
            {POWER_OFF_FAILED_ANNOTATION: format_time(view.now)} if ignored else {},
        ),
        EmitEvent(notice, node),
        view.back_off(("drain", ""), notice.message, notice.reason),
    ]


def _wake(view: PoolSnapshot, need: Need, node: Node, mark: PowerMark) -> list[Step]:
    why = purpose(need.wake[node.name])
    if view.spec.dry_run:
        return dry_run(view, node.name, Event("WouldPowerOn", f"Dry run: would power {node.name} on {why}."))
    starting = updated(_begin(view, mark, Stage.STARTING), went_down=mark.went_down or not node.ready)
    return [SetMark(node, starting), EmitEvent(Event("PoweringOn", f"Powering {node.name} on {why}."), node)]


def _start(view: PoolSnapshot, node: Node, mark: PowerMark) -> list[Step]:
    waited = view.now - mark.since
    if not node.ready and not mark.went_down:
        # It was on its way down after all, and may have missed the first request.
        return [SetMark(node, updated(_begin(view, mark, Stage.STARTING), went_down=True))]
    # A webhook may carry out a power-off long after it accepted it, and ignore the power-on meanwhile.
    stayed_up = waited > _STAYING_UP and view.now > mark.stop_asked + STOP_TIMEOUT
    if node.ready and (mark.went_down or stayed_up) and (node.gpus or waited > START_TIMEOUT):
        return release(node, "NodeStarted", f"{node.name} is up, and uncordoned.")
    if waited > START_TIMEOUT:
        why = f"it was not Ready {format_duration(START_TIMEOUT)} after it was powered on. Check the machine."
        return _start_failed(view, node, mark, "StartFailed", why)
    return [] if mark.answered or view.paused(("call", node.name)) else [CallProvider(node, mark)]


def _start_failed(view: PoolSnapshot, node: Node, mark: PowerMark, reason: str, why: str) -> list[Step]:
    notice = Event(reason, f"{node.name} did not start: {why}", warning=True)
    still_up = node.ready and not mark.went_down
    off = updated(mark, stage=Stage.OFF, since=view.now, start_failed=True)
    return [
        SetMark(node, updated(mark, answered=True) if still_up else off),
        EmitEvent(notice, node),
        view.back_off(("start", node.name), notice.message, reason),
    ]


def after_call(view: PoolSnapshot, node: Node, mark: PowerMark, outcome: Outcome) -> list[Step]:
    """`node` is as it stands after the call."""
    topic, stopping = ("call", node.name), mark.stage is Stage.STOPPING
    match outcome:
        case InProgress(handle, message, seconds):
            record: list[Step] = (
                [SetMark(node, updated(mark, handle=handle))] if handle != mark.handle else []
            )
            return [*record, Pause(topic, view.now, seconds, message)]
        case RetryAfter(cause, message, seconds):
            return [Pause(topic, view.now, seconds, message, cause)]
        case Refused(cause, message) if stopping:
            notice = Event(cause, f"{node.name} could not be removed: {message}", warning=True)
            return [
                # If it is down, an earlier attempt got through.
                SetMark(node, None if node.ready else updated(mark, answered=True, handle="")),
                EmitEvent(notice, node),
                view.back_off(("drain", ""), notice.message, cause),
            ]
        case Refused(cause, message):
            return _start_failed(view, node, mark, cause, message)
        case Done() if stopping:
            answered = updated(mark, answered=True, handle="", since=view.now)
            return [SetMark(node, answered), EmitEvent(removed(view, node.name), node)]
        case _:
            return [SetMark(node, updated(mark, answered=True, handle=""))]


def removed(view: PoolSnapshot, name: str) -> Event:
    idle = f"idle for {format_duration(view.spec.pool_idle_seconds)}"
    if view.pool.keeps_nodes:
        return Event("PoweredOff", f"Powered off {name}, {idle}. Pods that need it bring it back.")
    return Event("NodeRemoved", f"Deleted the machine of {name}, {idle}.")


def unattended(node: Node, mark: PowerMark, now: float) -> list[Step]:
    """For a node whose monitor has gone, has lost its pool, or no longer selects it."""
    # A removal that the provider may have taken up can end at any time, and nobody follows it any more.
    never_came = now > mark.since + STOP_TIMEOUT and not (mark.stage is Stage.STOPPING and mark.handle)
    back = node.ready and (mark.went_down or never_came)
    if mark.stage is Stage.DRAINING or back:
        return release(
            node, "NodeReleased", f"Uncordoned {node.name}, which no GPUMonitor's pool has any more."
        )
    if mark.monitor:
        message = f"{node.name} is left off: GPUMonitor {mark.monitor} has it no more. {by_hand(node.name)}"
        return [
            EmitEvent(Event("LeftOff", message, warning=True), node),
            SetMark(node, updated(mark, monitor="")),
        ]
    if not node.ready and not mark.went_down:
        return [SetMark(node, updated(mark, stage=Stage.OFF, since=now, went_down=True))]
    return []


def purpose(pod: Pod | None) -> str:
    return f"for pod {pod_name(pod)}" if pod else "to reach minNodes"


def dry_run(view: PoolSnapshot, name: str, notice: Event) -> list[Step]:
    """Reports a start that would be made, once an hour."""
    topic = "dry-start", name
    return [] if view.paused(topic) else [EmitEvent(notice), Pause(topic, view.now, 3600)]
