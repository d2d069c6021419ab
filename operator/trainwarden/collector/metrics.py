"""The worker's state as Prometheus text. The scrape adds the labels that say whose it is."""

import math
from collections.abc import Mapping

from trainwarden.collector.attempt import AttemptCounters
from trainwarden.collector.measurements import MeasurementTracker
from trainwarden.protocol.state import WorkerState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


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
            {phase.name.lower(): seconds for phase, seconds in measuring.workload.seconds_in.items()},
        ),
        (
            "storage_latency_seconds",
            "How long a small request to the volume takes.",
            "volume",
            {volume.path: volume.latency for volume in recent.volumes},
        ),
        (
            "network_transmit_bytes_total",
            "Sent to other pods and nodes. RDMA is the whole node's.",
            "fabric",
            {"ethernet": traffic.ethernet_sent, "rdma": traffic.rdma_sent},
        ),
        (
            "network_receive_bytes_total",
            "Received from them. RDMA is the whole node's.",
            "fabric",
            {"ethernet": traffic.ethernet_received, "rdma": traffic.rdma_received},
        ),
        ("reported", "The script's own numbers, from the progress file.", "name", model.reported),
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
