"""Renders `top`."""

from collections.abc import Sequence

from rich.console import Group, RenderableType

from trainwarden.api.monitor_status import NodeState
from trainwarden.cli.plugin.terminal import (
    ABSENT,
    BAD,
    DIM,
    GOOD,
    WARN,
    age,
    number,
    percent,
    section,
    size,
    table,
    text,
    unread_section,
)
from trainwarden.cli.plugin.top import UNUSED_BELOW, FleetReport, GpuNode, Holder

_STATE_STYLES = {NodeState.BUSY.value: GOOD, NodeState.IDLE.value: WARN, NodeState.OFF.value: DIM}


def view(fleet: FleetReport) -> RenderableType:
    where = f" in namespace {fleet.holders_namespace}" if fleet.holders_namespace else ""
    held = sum(holder.gpus for holder in fleet.holders)
    offered = sum(node.gpus for node in fleet.nodes if node.state != NodeState.OFF)
    summary = f"GPUs: {f'{offered} on, ' if fleet.nodes else ''}{held} held{where}"
    parts: list[RenderableType] = [text(summary, "bold")]
    if fleet.nodes:
        faults = [text(f"{node.name}: {node.fault}", BAD) for node in fleet.nodes if node.fault]
        parts.append(section("Nodes", _node_table(fleet.nodes), *faults))
    if fleet.holders:
        parts.append(section(f"Holders{where}", _holder_table(fleet.holders, with_namespace=not where)))
    if waste := _waste(fleet):
        parts.append(section("Wasted", table(["", ""], waste, prose=True)))
    return Group(*parts, *unread_section(fleet.unread))


def _node_table(nodes: Sequence[GpuNode]) -> RenderableType:
    rows = (
        [
            node.name,
            node.model or node.vendor or ABSENT,
            text(node.state or ABSENT, _STATE_STYLES.get(node.state or "", "")),
            str(node.gpus) if node.held_gpus is None else ABSENT,
            ABSENT if node.held_gpus is None else f"{node.held_gpus}/{node.gpus}",
            number(node.held_in_namespace),
            percent(node.utilization_ratio),
            size(node.memory_used_bytes),
            number(node.power_watts, "W"),
        ]
        for node in nodes
    )
    return table(["NODE", "MODEL", "STATE", "GPUS", "HELD", "IN NAMESPACE", "UTIL", "MEMORY", "POWER"], rows)


def _holder_table(holders: Sequence[Holder], *, with_namespace: bool) -> RenderableType:
    rows = (
        [
            holder.namespace if with_namespace else "",
            f"{'tj' if holder.kind == 'TrainingJob' else holder.kind.lower()}/{holder.name}",
            str(holder.gpus),
            text(number(holder.unused_gpus), WARN if holder.unused_gpus else ""),
            percent(holder.utilization_ratio),
            number(holder.goodput_percent, "%"),
            text(holder.diagnosis or ABSENT, "" if holder.diagnosis in (None, "None") else WARN),
            age(holder.created),
        ]
        for holder in holders
    )
    return table(["NAMESPACE", "NAME", "GPUS", "UNUSED", "UTIL", "GOODPUT", "DIAGNOSIS", "AGE"], rows)


def _waste(fleet: FleetReport) -> list[tuple[str, str]]:
    """Only what has been measured: no reading is not the same as no waste."""
    rows = []
    if any(node.state for node in fleet.nodes):
        idle = [node for node in fleet.nodes if node.state == NodeState.IDLE]
        rows.append(("GPUs on idle nodes", str(sum(node.gpus for node in idle))))
        rows += [(f"  {node.name}", f"for {age(node.since)}. {node.reason}") for node in idle if node.reason]
    if unused := [holder.unused_gpus for holder in fleet.holders if holder.unused_gpus is not None]:
        rows.append((f"GPUs held, but below {UNUSED_BELOW:.0%} now", str(sum(unused))))
    if fleet.idle_gpu_hours is not None:
        rows.append(("Idle GPU-hours so far", f"{fleet.idle_gpu_hours:.1f}"))
    if lost := [holder.lost_gpu_hours for holder in fleet.holders if holder.lost_gpu_hours is not None]:
        rows.append(("GPU-hours that these jobs lost", f"{sum(lost):.1f}"))
    return rows
