"""The worker's state as Prometheus text. The scrape adds the labels that say whose it is."""

import math
from collections.abc import Mapping

from trainwarden.collector.attempt import AttemptCounters
from trainwarden.collector.measurements import MeasurementTracker
from trainwarden.protocol.state import WorkerState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# Each has its name, its field and its help text.
_PER_RANK = (
    ("collectives_per_step", "collectives", "Collectives that the rank enters in a step."),
    ("collective_step_bytes", "collective_bytes", "The size of a step's collectives together."),
    ("collective_time_ratio", "in_collectives", "Share of the time in which one of them is unfinished."),
)
_PER_LINK = (
    ("peer_transmit_bytes_per_second", "sent", "Sent to that host over TCP."),
    ("peer_receive_bytes_per_second", "received", "Received from it."),
    ("peer_busy_ratio", "busy", "Share of the time in which data is on its way to it."),
    ("peer_round_trip_seconds", "round_trip", "The smoothed round trip to it."),
    ("peer_retransmit_ratio", "retransmitted", "Share of the segments to it that were sent again."),
)


def render(state: WorkerState, counters: AttemptCounters, measuring: MeasurementTracker) -> bytes:
    has_loader = counters.batches > 0
    recent, model, traffic = measuring.recent, measuring.model, measuring.traffic
    series: list[tuple[str, str, float | None]] = [
        ("attempt", "The attempt that this worker runs.", state.attempt or None),
        ("steps_total", "Training steps taken in this attempt.", state.steps),
        ("step", "The step that the program last named, or else the count of steps.", state.step),
        ("planned_steps", "The step at which the program says that it will end.", state.total_steps),
        ("batches_total", "DataLoader batches in this attempt.", counters.batches if has_loader else None),
        (
            "data_wait_seconds_total",
            "Time spent waiting for them.",
            counters.data_wait if has_loader else None,
        ),
        ("loss", "The latest loss.", state.loss),
        ("gradient_norm", "The latest L2 norm of the gradients.", model.gradient_norm),
        ("learning_rate", "The latest learning rate: the highest of all groups.", model.learning_rate),
        (
            "non_finite_readings_total",
            "Readings of loss or gradient norm that were NaN or infinite.",
            model.non_finite_readings,
        ),
        ("step_duration_seconds", "The mean time of a recent step.", recent.step_seconds),
        (
            "asynchronous",
            "1 if the split of time is only the host's, as on a GPU.",
            recent.asynchronous if measuring.workload.seconds_in else None,
        ),
        (
            "checkpoint_age_seconds",
            "Time since the last write to the checkpoint volume.",
            state.checkpoint_age,
        ),
        ("tcp_transmit_segments_total", "TCP segments that the pod has sent.", traffic.segments),
        ("tcp_retransmit_segments_total", "TCP segments that it had to send again.", traffic.retransmitted),
        ("cpu_wait_ratio", "Share of the time that a process waits for a CPU: the highest.", recent.cpu_wait),
        ("cpu_throttled_ratio", "Share of periods in which the CPU limit was reached.", recent.cpu_throttled),
        ("world_size", "Processes that train together, as the framework sees it.", state.world_size),
        ("has_signal", "1 if anything in this worker can report progress.", state.has_signal),
        ("quiet_seconds", "Observed time since the last progress.", state.quiet),
        ("still_seconds", "For how long no rank here has been able to go on.", state.still),
        ("longest_pause_seconds", "The longest quiet that ended in progress.", state.longest_pause),
        ("declared_pause_seconds", "What is left of a declared pause.", state.pause_left),
        (
            "checkpoint_wait_seconds",
            "For how long the checkpoint volume has not answered.",
            state.checkpoint_wait,
        ),
    ]
    labelled: list[tuple[str, str, str, Mapping[str, float | None]]] = [
        (
            "time_seconds_total",
            "Time of the training thread, sampled; the mean of the ranks.",
            "phase",
            measuring.workload.seconds_in,
        ),
        (
            "storage_latency_seconds",
            "How long a small request to the volume takes.",
            "volume",
            {volume.path: volume.latency for volume in recent.volumes},
        ),
        (
            "network_transmit_bytes_total",
            "Sent to other pods and nodes. RDMA is per device.",
            "fabric",
            {"ethernet": traffic.ethernet_sent, "rdma": traffic.rdma_sent},
        ),
        (
            "network_receive_bytes_total",
            "Received from them. RDMA is per device.",
            "fabric",
            {"ethernet": traffic.ethernet_received, "rdma": traffic.rdma_received},
        ),
        ("reported", "The script's own numbers, from the progress file.", "name", model.reported),
    ]
    links = [link for link in recent.links if link.peer in measuring.peers]
    labelled += [
        (name, text, "rank", {str(split.rank): getattr(split, field) for split in recent.ranks})
        for name, field, text in _PER_RANK
    ]
    labelled += [
        (name, text, "peer", {link.peer: getattr(link, field) for link in links})
        for name, field, text in _PER_LINK
    ]
    families = [_family(name, text, {"": value}) for name, text, value in series]
    families += [
        _family(name, text, {f'{{{label}="{_escaped(key)}"}}': value for key, value in values.items()})
        for name, text, label, values in labelled
    ]
    return "".join(families).encode()


def _family(short_name: str, description: str, values: Mapping[str, float | None]) -> str:
    name = f"trainwarden_worker_{short_name}"
    lines = "".join(
        f"{name}{labels} {_number(value)}\n" for labels, value in values.items() if value is not None
    )
    kind = "counter" if name.endswith("_total") else "gauge"
    return lines and f"# HELP {name} {description}\n# TYPE {name} {kind}\n{lines}"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _number(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "+Inf" if value > 0 else "-Inf"
    return repr(float(value)).removesuffix(".0")
