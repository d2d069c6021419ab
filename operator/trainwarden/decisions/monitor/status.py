"""A monitor's status. It holds no running clock, so it changes only when something has happened."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trainwarden.api.base import format_duration, printable
from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.monitor_reasons import (
    ActionReason,
    MetricsReason,
    MonitorCondition,
    PoolCause,
    ReadyReason,
)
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
from trainwarden.decisions.monitor.devices import expected_devices, held_gpus
from trainwarden.decisions.pool.demand import is_joining
from trainwarden.decisions.pool.plan import PoolPlan
from trainwarden.decisions.pool.snapshot import START_TIMEOUT, PoolSnapshot
from trainwarden.decisions.reporting import ConditionUpdate, Event, pod_name, updated_conditions
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import Inventory, Refused, RetryAfter
from trainwarden.model.power import PowerState, Stage, power_state_of

ExplainedState = tuple[NodeState, str]
NodeStates = Mapping[str, ExplainedState]

_MOST_INTERESTING_FIRST = ("Draining", "Starting", "Unknown", "Idle", "Off", "Busy")
_NODE_LIST_BYTES = 20_000


def node_states(snapshot: PoolSnapshot, plan: PoolPlan) -> NodeStates:
    return {node.name: _node_state(snapshot, node, plan.kept_on.get(node.name)) for node in snapshot.selected}


def _node_state(snapshot: PoolSnapshot, node: Node, kept_on: str | None) -> ExplainedState:
    if node.is_scaled_down:
        if power := power_state_of(node):
            return _scaled_down(snapshot, node, power)
        return NodeState.UNKNOWN, f"Its annotation {POWER_ANNOTATION} cannot be read. Remove it."
    if snapshot.spec.pool and is_joining(node, snapshot.now):
        return NodeState.STARTING, "It is new, and does not offer its GPUs yet."
    if not node.ready:
        return NodeState.UNKNOWN, "The node is not Ready."
    if not (use := snapshot.use_of(node)):
        answered = snapshot.observation.condition.holds is not False
        return NodeState.UNKNOWN, "Not read yet." if answered else "No readings: see MetricsAvailable."
    window = format_duration(snapshot.spec.idle.for_.seconds)
    if use.busy:
        return NodeState.BUSY, f"A GPU was used in the last {window}."
    if use.problem:
        return NodeState.UNKNOWN, use.problem
    if holders := snapshot.holders.get(node.name):
        pod = pod_name(min(holders, key=lambda pod: pod.meta.key))
        fix = "Stop the pod, or have reclaim do that."
        return NodeState.BUSY, f"Pod {pod} holds GPUs, but no GPU is in use. {fix}"
    if snapshot.quiet_seconds(node) >= snapshot.spec.idle.for_.seconds:
        idle = f"Every GPU has been below {snapshot.spec.idle.below_percent}% for {window}."
        return NodeState.IDLE, f"{idle} It stays on: {kept_on.removesuffix('.')}." if kept_on else idle
    if use.quiet_seconds() >= snapshot.spec.idle.for_.seconds and node.name in snapshot.pod_changes:
        return NodeState.BUSY, f"A pod held a GPU in the last {window}."
    return NodeState.UNKNOWN, f"Its GPUs are quiet, but have not yet been seen so for {window}."


def _scaled_down(snapshot: PoolSnapshot, node: Node, power: PowerState) -> ExplainedState:
    pause = snapshot.paused(("start", node.name)) or snapshot.pauses.get(("call", node.name))
    detail = f" ({pause.message.removesuffix('.')})" if pause and pause.message and not power.answered else ""
    match power.stage:
        case Stage.DRAINING:
            return NodeState.DRAINING, f"Cordoned, to be turned off{detail}."
        case Stage.STOPPING if not power.answered:
            return NodeState.DRAINING, f"Empty, and being turned off{detail}."
        case Stage.STOPPING:
            return NodeState.OFF, "The provider has accepted its removal; the Node has yet to go down."
        case Stage.OFF if failure := snapshot.paused(("start", node.name)):
            return NodeState.OFF, failure.message
        case Stage.OFF if not power.monitor:
            return NodeState.OFF, "Left off by a GPUMonitor that is gone. Once powered on, it is uncordoned."
        case Stage.OFF:
            return NodeState.OFF, "Turned off while idle. Pods that wait for its GPUs bring a node back."
        case Stage.STARTING if not power.went_down:
            why = "Its power-off was called off; cordoned in case it still goes down"
            return NodeState.STARTING, f"{why}{detail}."
        case Stage.STARTING:
            why = "Being powered on; uncordoned once it is Ready and offers GPUs"
            return NodeState.STARTING, f"{why}{detail}."


def gpu_counts(snapshot: PoolSnapshot) -> GpuCounts:
    total = allocated = busy = idle = 0
    window = snapshot.spec.idle.for_.seconds
    for node in snapshot.selected:
        power = power_state_of(node)
        if power and (power.stage is Stage.OFF or (power.stage is Stage.STOPPING and power.answered)):
            continue
        gpus = [gpu for gpu in use.counted if gpu.readable] if (use := snapshot.use_of(node)) else []
        present = max(sum(expected_devices(node)), len(gpus))
        total += present
        held = held_gpus(snapshot.holders.get(node.name, ()), snapshot.claims.get(node.name, ()))
        allocated += min(present, held)
        busy += sum(gpu.busy for gpu in gpus)
        idle += sum(not gpu.busy and gpu.quiet_seconds() >= window for gpu in gpus)
    return GpuCounts(total=total, allocated=allocated, busy=busy, idle=idle, unknown=total - busy - idle)


def _ready(holds: bool, reason: ReadyReason | PoolCause, message: str) -> ConditionUpdate:
    return ConditionUpdate(MonitorCondition.READY, holds, reason, message)


def readiness(snapshot: PoolSnapshot, plan: PoolPlan) -> ConditionUpdate:
    if not snapshot.observation.condition.holds:
        return replace(snapshot.observation.condition, type=MonitorCondition.READY)
    if snapshot.provider_problem:
        return snapshot.provider_problem
    # The call that follows a pause either renews or replaces it, so one that has just run out still counts.
    scaled_down = {node.name for node, _ in snapshot.scaled_down}
    for (kind, name), pause in snapshot.pauses.items():
        open_call = name in scaled_down if name else snapshot.growth is not None
        if pause.not_ready and (open_call if kind in ("call", "stuck") else snapshot.now < pause.until):
            return _ready(False, pause.not_ready, pause.message)
    if not snapshot.selected and not snapshot.spec.pool:
        return _ready(True, ReadyReason.NO_NODES, "No node offers GPUs and matches nodeSelector.")
    if snapshot.spec.dry_run:
        return _ready(True, ReadyReason.DRY_RUN, f"Reporting what would be done. {plan.summary}".strip())
    if snapshot.spec.pool:
        return _ready(True, ReadyReason.MANAGING_POOL, plan.summary or "Turning nodes off and on as needed.")
    return _ready(True, ReadyReason.OBSERVING, "No pool is set, so no node is turned off.")


def next_status(
    before: GPUMonitorStatus,
    snapshot: PoolSnapshot,
    states: NodeStates,
    ready: ConditionUpdate,
    generation: int,
) -> GPUMonitorStatus:
    observation, now = snapshot.observation, snapshot.now
    return updated(
        before,
        observed_generation=generation,
        conditions=updated_conditions(before.conditions, [ready, observation.condition], generation, now),
        exporters=list(observation.exporters),
        missing_metrics=list(observation.missing_metrics),
        gpus=gpu_counts(snapshot),
        nodes=_node_reports(before, states, now),
        node_shape=snapshot.shape,
    )


def _node_reports(before: GPUMonitorStatus, states: NodeStates, now: float) -> list[NodeReport]:
    since = {(report.name, report.state): report.since for report in before.nodes}
    ranked = sorted(states.items(), key=lambda item: (_MOST_INTERESTING_FIRST.index(item[1][0]), item[0]))
    reports, size = [], 0
    for name, (state, reason) in ranked[:MAX_NODES_SHOWN]:
        reason = printable(reason, MAX_NOTE)
        if (size := size + len(name) + len(reason.encode())) < _NODE_LIST_BYTES:
            entered = since.get((name, state), now)
            reports.append(NodeReport(name=name, state=state, since=entered, reason=reason))
    return reports


def with_actions(status: GPUMonitorStatus, events: Sequence[tuple[float, Event]]) -> GPUMonitorStatus:
    actions = [Action(time=at, action=e.reason, message=printable(e.message, MAX_NOTE)) for at, e in events]
    return updated(status, actions=[*status.actions, *actions][-MAX_ACTIONS:])


def metrics_events(before: GPUMonitorStatus, after: GPUMonitorStatus) -> list[Event]:
    """An Event when readings fail, fail in another way, or come back."""
    kind = MonitorCondition.METRICS_AVAILABLE
    old, new = (next((c for c in status.conditions if c.type == kind), None) for status in (before, after))
    if new and new.status == "False" and not (old and old.reason == new.reason):
        return [
            Event(MetricsReason(new.reason), f"No GPU counts as idle meanwhile. {new.message}", warning=True)
        ]
    if new and old and (old.status, new.status) == ("False", "True"):
        return [Event(ActionReason.METRICS_AVAILABLE, new.message)]
    return []


def invalid_spec_status(monitor: GPUMonitor, now: float) -> GPUMonitorStatus:
    """For a spec that got past the API server. What was last seen no longer holds."""
    before, generation, reason = monitor.status, monitor.meta.generation, MetricsReason.INVALID_SPEC
    invalid = [ConditionUpdate(kind, False, reason, monitor.problem) for kind in MonitorCondition]
    conditions = updated_conditions(before.conditions, invalid, generation, now)
    return updated(before, observed_generation=generation, conditions=conditions, gpus=GpuCounts(), nodes=[])


def provider_problem(answer: Inventory | RetryAfter | Refused, waited: float) -> ConditionUpdate | None:
    if not isinstance(answer, Inventory):
        return _ready(False, answer.cause, answer.message)
    if not answer.starting or waited < START_TIMEOUT:
        return None
    message = (
        f"{answer.starting} machines have had no Node for {format_duration(START_TIMEOUT)}. "
        "None is added in their place. Repair or delete them, and check that nodeSelector matches them."
    )
    return _ready(False, ReadyReason.MACHINES_NOT_JOINING, message)
