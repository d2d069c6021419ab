"""A monitor's status. It holds no running clock, so it changes only when something has happened."""

from collections.abc import Sequence

from trainwarden.api.base import format_duration, printable
from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.monitor_status import (
    MAX_ACTIONS,
    MAX_NODES_SHOWN,
    MAX_NOTE,
    Action,
    GpuCounts,
    GPUMonitorStatus,
    NodeReport,
    NodeState,
)
from trainwarden.api.names import POWER_ANNOTATION
from trainwarden.api.updating import updated
from trainwarden.decisions.monitor.devices import expected_devices, gpu_count
from trainwarden.decisions.monitor.observation import METRICS_AVAILABLE
from trainwarden.decisions.pool.demand import is_warming
from trainwarden.decisions.pool.plan import PoolPlan
from trainwarden.decisions.pool.snapshot import START_TIMEOUT, PoolSnapshot
from trainwarden.decisions.reporting import ConditionUpdate, Event, pod_name, updated_conditions
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import Inventory
from trainwarden.model.power import PowerMark, Stage, mark_of

READY = "Ready"
Verdict = tuple[NodeState, str]

_MOST_INTERESTING_FIRST = (
    NodeState.DRAINING,
    NodeState.STARTING,
    NodeState.UNKNOWN,
    NodeState.IDLE,
    NodeState.OFF,
    NodeState.BUSY,
)
_NODE_LIST_BYTES = 20_000


def verdicts(view: PoolSnapshot, plan: PoolPlan) -> dict[str, Verdict]:
    return {node.name: _verdict(view, node, plan.kept_on.get(node.name, "")) for node in view.selected}


def _verdict(view: PoolSnapshot, node: Node, kept_on: str) -> Verdict:
    if node.parked:
        if mark := mark_of(node):
            return _parked(view, node, mark)
        return NodeState.UNKNOWN, f"Its annotation {POWER_ANNOTATION} cannot be read. Remove it."
    if view.spec.pool and is_warming(node, view.now):
        return NodeState.STARTING, "It is new, and does not offer its GPUs yet."
    if not node.ready:
        return NodeState.UNKNOWN, "The node is not Ready."
    if not view.seen.current(view.spec, view.now) or node.name not in view.seen.nodes:
        answered = view.seen.finding.holds is not False
        return NodeState.UNKNOWN, "Not read yet." if answered else "No readings: see MetricsAvailable."
    use, holders = view.seen.nodes[node.name], view.holders.get(node.name)
    window = format_duration(view.spec.idle.for_.seconds)
    if use.busy:
        return NodeState.BUSY, f"A GPU was used in the last {window}."
    if use.problem:
        return NodeState.UNKNOWN, use.problem
    if holders:
        first = min(holders, key=lambda pod: pod.meta.key)
        return NodeState.BUSY, (
            f"Pod {pod_name(first)} holds GPUs, but no GPU is in use. Stop the pod, or have reclaim do that."
        )
    if view.quiet_seconds(node) >= view.spec.idle.for_.seconds:
        idle = f"Every GPU has been below {view.spec.idle.below_percent}% for {window}."
        return NodeState.IDLE, f"{idle} It stays on: {kept_on.removesuffix('.')}." if kept_on else idle
    if use.quiet_seconds() >= view.spec.idle.for_.seconds and node.name in view.pod_changes:
        return NodeState.BUSY, f"A pod held a GPU in the last {window}."
    return NodeState.UNKNOWN, f"Its GPUs are quiet, but have not yet been seen so for {window}."


def _parked(view: PoolSnapshot, node: Node, mark: PowerMark) -> Verdict:
    pause = view.paused(("start", node.name)) or view.pauses.get(("call", node.name))
    detail = f" ({pause.message.removesuffix('.')})" if pause and pause.message and not mark.answered else ""
    match mark.stage:
        case Stage.DRAINING:
            return NodeState.DRAINING, f"Cordoned, to be turned off{detail}."
        case Stage.STOPPING if not mark.answered:
            return NodeState.DRAINING, f"Empty, and being turned off{detail}."
        case Stage.STOPPING:
            return NodeState.OFF, "The provider has accepted its removal; the Node has yet to go down."
        case Stage.OFF if failure := view.paused(("start", node.name)):
            return NodeState.OFF, failure.message
        case Stage.OFF if not mark.monitor:
            return NodeState.OFF, "Left off by a GPUMonitor that is gone. Once powered on, it is uncordoned."
        case Stage.OFF:
            return NodeState.OFF, "Turned off while idle. Pods that wait for its GPUs bring a node back."
        case Stage.STARTING if not mark.went_down:
            return (
                NodeState.STARTING,
                f"Its power-off was called off; cordoned in case it still goes down{detail}.",
            )
        case Stage.STARTING:
            return (
                NodeState.STARTING,
                f"Being powered on; uncordoned once it is Ready and offers GPUs{detail}.",
            )


def gpu_counts(view: PoolSnapshot) -> GpuCounts:
    total = allocated = busy = idle = 0
    current, window = view.seen.current(view.spec, view.now), view.spec.idle.for_.seconds
    for node in view.selected:
        mark = mark_of(node)
        if mark and (mark.stage is Stage.OFF or (mark.stage is Stage.STOPPING and mark.answered)):
            continue
        use = view.seen.nodes.get(node.name) if current else None
        gpus = [gpu for gpu in use.counted if gpu.readable] if use else []
        present = max(sum(expected_devices(node)), len(gpus))
        total += present
        allocated += min(present, sum(gpu_count(pod.demand.gpus) for pod in view.holders.get(node.name, ())))
        busy += sum(gpu.busy for gpu in gpus)
        idle += sum(not gpu.busy and gpu.quiet_seconds() >= window for gpu in gpus)
    return GpuCounts(total=total, allocated=allocated, busy=busy, idle=idle, unknown=total - busy - idle)


def readiness(view: PoolSnapshot, plan: PoolPlan, trouble: ConditionUpdate | None) -> ConditionUpdate:
    """`trouble` is what inspecting the pool ran into."""
    metrics = view.seen.finding
    if not metrics.holds:
        return ConditionUpdate(READY, metrics.holds, metrics.reason, metrics.message)
    if trouble:
        return trouble
    # The call that follows a pause either renews or replaces it, so one that has just run out still counts.
    parked = {node.name for node, _ in view.marked}
    for (kind, name), pause in view.pauses.items():
        open_call = name in parked if name else view.growth is not None
        if pause.trouble and (open_call if kind in ("call", "overdue") else view.now < pause.until):
            return ConditionUpdate(READY, False, pause.trouble, pause.message)
    if not view.selected and not view.spec.pool:
        return ConditionUpdate(READY, True, "NoNodes", "No node offers GPUs and matches nodeSelector.")
    if view.spec.dry_run:
        return ConditionUpdate(READY, True, "DryRun", f"Reporting what would be done. {plan.remark}".strip())
    if view.spec.pool:
        return ConditionUpdate(
            READY, True, "ManagingPool", plan.remark or "Turning nodes off and on as needed."
        )
    return ConditionUpdate(READY, True, "Observing", "No pool is set, so no node is turned off.")


def reported(
    before: GPUMonitorStatus,
    view: PoolSnapshot,
    states: dict[str, Verdict],
    ready: ConditionUpdate,
    generation: int,
) -> GPUMonitorStatus:
    findings = [ready, view.seen.finding]
    return updated(
        before,
        observed_generation=generation,
        conditions=updated_conditions(before.conditions, findings, generation, view.now),
        exporters=list(view.seen.exporters),
        missing_metrics=list(view.seen.missing_metrics),
        gpus=gpu_counts(view),
        nodes=_node_reports(before.nodes, states, view.now),
        node_shape=view.shape,
    )


def _node_reports(before: Sequence[NodeReport], states: dict[str, Verdict], now: float) -> list[NodeReport]:
    since = {(report.name, report.state): report.since for report in before}
    ranked = sorted(states.items(), key=lambda item: (_MOST_INTERESTING_FIRST.index(item[1][0]), item[0]))
    reports, size = [], 0
    for name, (state, reason) in ranked[:MAX_NODES_SHOWN]:
        report = NodeReport(
            name=name, state=state, since=since.get((name, state), now), reason=printable(reason, MAX_NOTE)
        )
        if (size := size + len(name) + len(report.reason.encode())) < _NODE_LIST_BYTES:
            reports.append(report)
    return reports


def with_actions(status: GPUMonitorStatus, notices: Sequence[tuple[float, Event]]) -> GPUMonitorStatus:
    actions = [
        Action(time=time, action=notice.reason, message=printable(notice.message, MAX_NOTE))
        for time, notice in notices
    ]
    return updated(status, actions=[*status.actions, *actions][-MAX_ACTIONS:])


def news(before: GPUMonitorStatus, after: GPUMonitorStatus) -> list[Event]:
    """An Event when readings fail, fail in another way, or come back."""
    old, new = (
        next((each for each in status.conditions if each.type == METRICS_AVAILABLE), None)
        for status in (before, after)
    )
    if new and new.status == "False" and not (old and old.reason == new.reason):
        return [Event(new.reason, f"No GPU counts as idle meanwhile. {new.message}", warning=True)]
    if new and old and (old.status, new.status) == ("False", "True"):
        return [Event(METRICS_AVAILABLE, new.message)]
    return []


def invalid(monitor: GPUMonitor, now: float) -> GPUMonitorStatus:
    """For a spec that got past the API server. What was last seen no longer holds."""
    findings = [
        ConditionUpdate(kind, False, "InvalidSpec", monitor.problem) for kind in (READY, METRICS_AVAILABLE)
    ]
    generation = monitor.meta.generation
    conditions = updated_conditions(monitor.status.conditions, findings, generation, now)
    return updated(
        monitor.status, observed_generation=generation, conditions=conditions, gpus=GpuCounts(), nodes=[]
    )


def not_joining(inventory: Inventory, waited: float) -> ConditionUpdate | None:
    if not inventory.starting or waited < START_TIMEOUT:
        return None
    message = (
        f"{inventory.starting} machines have had no Node for {format_duration(START_TIMEOUT)}. "
        "None is added in their place. Repair or delete them, and check that nodeSelector matches them."
    )
    return ConditionUpdate(READY, False, "MachinesNotJoining", message)
