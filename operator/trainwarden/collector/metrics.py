"""The worker's state as Prometheus text. The scrape adds the labels that say whose it is."""

import math

from trainwarden.collector.attempt import Memory
from trainwarden.protocol.state import WorkerState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def render(state: WorkerState, memory: Memory) -> bytes:
    has_loader = memory.batches > 0
    series: list[tuple[str, str, float | None]] = [
        ("attempt", "The attempt that this worker runs.", state.attempt or None),
        ("steps_total", "Training steps taken in this attempt.", state.steps),
        ("step", "The step that the program last named, or else the count of steps.", state.step),
        ("planned_steps", "The step at which the program says that it will end.", state.total_steps),
        ("batches_total", "DataLoader batches in this attempt.", memory.batches if has_loader else None),
        ("data_wait_seconds_total", "Time spent waiting for them.", memory.data_wait if has_loader else None),
        ("loss", "The latest loss.", state.loss),
        ("gradient_norm", "The latest L2 norm of the gradients.", memory.gradient_norm),
        ("world_size", "Processes that train together, as the framework sees it.", state.world_size),
        ("has_signal", "1 if anything in this worker can report progress.", state.has_signal),
        ("quiet_seconds", "Observed time since the last progress.", state.quiet),
        ("still_seconds", "For how long the worker has been frozen.", state.still),
        ("longest_pause_seconds", "The longest quiet that ended in progress.", state.longest_pause),
        ("declared_pause_seconds", "What is left of a declared pause.", state.pause_left),
        (
            "checkpoint_wait_seconds",
            "For how long the checkpoint volume has not answered.",
            state.checkpoint_wait,
        ),
    ]
    return "".join(
        _series(f"trainwarden_worker_{name}", text, value) for name, text, value in series
    ).encode()


def _series(name: str, description: str, value: float | None) -> str:
    if value is None:
        return ""
    kind = "counter" if name.endswith("_total") else "gauge"
    return f"# HELP {name} {description}\n# TYPE {name} {kind}\n{name} {_number(value)}\n"


def _number(value: float) -> str:
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "+Inf" if value > 0 else "-Inf"
    return repr(float(value)).removesuffix(".0")
