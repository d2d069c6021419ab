"""The monitors' metrics, under one set of names for all vendors. They are built at each scrape, so none
outlives what it is about."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.monitor_status import NodeState
from trainwarden.api.names import INDEX_LABEL
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.session import Session
from trainwarden.controllers.store import Store
from trainwarden.decisions.monitor.exporters import Signal
from trainwarden.decisions.monitor.faults import healthy
from trainwarden.decisions.monitor.readings import Reading

_GPU_LABELS = ("monitor", "node", "gpu", "namespace", "workload_pod", "trainingjob", "worker")
_PER_GPU = {
    "utilization_ratio": "Share of the time in which the GPU ran a kernel.",
    "tensor_activity_ratio": "Share of the time in which its tensor or matrix cores were active.",
    "memory_used_bytes": "GPU memory in use.",
    "memory_total_bytes": "GPU memory in all.",
    "power_watts": "Power drawn.",
    "temperature_celsius": "Temperature.",
    "throttled": "1 if heat or the power brake slows it down.",
    "healthy": "0 if its exporter shows a hardware fault, new or old.",
    "link_transmit_bytes_per_second": "Traffic sent over NVLink or XGMI.",
    "link_receive_bytes_per_second": "Traffic received over NVLink or XGMI.",
}


def gpu_values(reading: Reading) -> dict[str, float | None]:
    gauges = reading.gauges
    used, free = gauges.get(Signal.MEMORY_USED), gauges.get(Signal.MEMORY_FREE)
    return {
        "utilization_ratio": reading.utilization,
        "tensor_activity_ratio": gauges.get(Signal.TENSOR),
        "memory_used_bytes": used,
        "memory_total_bytes": gauges.get(
            Signal.MEMORY_TOTAL, None if used is None or free is None else used + free
        ),
        "power_watts": gauges.get(Signal.POWER),
        "temperature_celsius": gauges.get(Signal.TEMPERATURE),
        "throttled": gauges.get(Signal.THROTTLED),
        "healthy": healthy(reading),
        "link_transmit_bytes_per_second": gauges.get(Signal.LINK_SENT),
        "link_receive_bytes_per_second": gauges.get(Signal.LINK_RECEIVED),
    }


class MonitorMetrics(Collector):
    def __init__(
        self, context: Context, monitors: Store[GPUMonitor], sessions: Mapping[str, Session]
    ) -> None:
        self._context = context
        self._monitors = monitors
        self._sessions = sessions

    def collect(self) -> Iterator[Metric]:
        sessions = dict(self._sessions)
        yield from self._of_monitors(sessions)
        yield from self._of_gpus(sessions)

    def _of_monitors(self, sessions: Mapping[str, Session]) -> Iterator[Metric]:
        def gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"trainwarden_{name}", text, labels=("monitor", *labels))

        conditions = gauge("monitor_condition", "1 if the condition is True.", "condition", "reason")
        gpus = gauge("monitor_gpus", "GPUs of the nodes that are on.", "state")
        allocated = gauge("monitor_allocated_gpus", "GPUs that pods hold.")
        nodes = gauge("monitor_nodes", "Nodes.", "state")
        states = gauge("node_state", "1 for the state that the node is in.", "node", "state")
        faults = gauge("node_gpu_fault", "1 while TrainingJobs avoid the node for a hardware fault.", "node")
        idle = CounterMetricFamily(
            "trainwarden_monitor_idle_gpu_seconds", "Time that GPUs were on and Idle.", labels=["monitor"]
        )
        for name, session in sessions.items():
            if not (monitor := self._monitors.get(("", name))):
                continue
            status, counts = monitor.status, Counter(state for state, _ in session.states.values())
            for condition in status.conditions:
                conditions.add_metric([name, condition.type, condition.reason], condition.status == "True")
            for state in ("Busy", "Idle", "Unknown"):
                gpus.add_metric([name, state], getattr(status.gpus, state.lower()))
            allocated.add_metric([name], status.gpus.allocated)
            for state in NodeState:
                nodes.add_metric([name, state], counts[state])
            for node, (state, _) in session.states.items():
                states.add_metric([name, node, state], 1)
            for fault in status.faults:
                faults.add_metric([name, fault.node], 1)
            idle.add_metric([name], session.idle_gpu_seconds)
        yield from (conditions, gpus, allocated, nodes, states, faults, idle)

    def _of_gpus(self, sessions: Mapping[str, Session]) -> Iterator[Metric]:
        families = {
            name: GaugeMetricFamily(f"trainwarden_gpu_{name}", text, labels=_GPU_LABELS)
            for name, text in _PER_GPU.items()
        }
        for monitor, session in sessions.items():
            seen = session.reader.seen
            for node, use in seen.nodes.items() if seen.current(session.reader.spec, time.time()) else ():
                for reading in (gpu.reading for gpu in use.counted if gpu.readable):
                    holder = min(reading.holders, default=("", ""))
                    pod = self._context.pods.get(holder)
                    job = pod.training_job if pod else ""
                    worker = pod.meta.labels.get(INDEX_LABEL, "") if pod and job else ""
                    for name, value in gpu_values(reading).items():
                        if value is not None:
                            families[name].add_metric(
                                [monitor, node, reading.device.name, *holder, job, worker], value
                            )
        yield from families.values()
