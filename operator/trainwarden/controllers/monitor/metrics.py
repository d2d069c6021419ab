"""The monitors' metrics, under one set of names for all vendors. They are built at each scrape, so none
outlives what it is about."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from operator import attrgetter

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from trainwarden.api.gpumonitor import GPUMonitor
from trainwarden.api.monitor_status import NodeState
from trainwarden.api.names import INDEX_LABEL
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.reconciler import MonitorReconciler
from trainwarden.decisions.monitor.exporters import Signal
from trainwarden.decisions.monitor.faults import healthy
from trainwarden.decisions.monitor.readings import Reading
from trainwarden.runtime.store import Store

GPU_LABELS = ("gpu", "monitor", "namespace", "node", "trainingjob", "worker", "workload_pod")
_LINES_AT_A_TIME = 5000


def _gauge(signal: Signal) -> Callable[[Reading], float | None]:
    return lambda reading: reading.gauges.get(signal)


def _total_memory(reading: Reading) -> float | None:
    gauges = reading.gauges
    used, free = gauges.get(Signal.MEMORY_USED), gauges.get(Signal.MEMORY_FREE)
    return gauges.get(Signal.MEMORY_TOTAL, None if used is None or free is None else used + free)


PER_GPU: Mapping[str, tuple[str, Callable[[Reading], float | None]]] = {
    "utilization_ratio": ("Share of the time in which the GPU ran a kernel.", attrgetter("utilization")),
    "tensor_activity_ratio": (
        "Share of the time in which its tensor or matrix cores were active.",
        _gauge(Signal.TENSOR),
    ),
    "memory_used_bytes": ("GPU memory in use.", _gauge(Signal.MEMORY_USED)),
    "memory_total_bytes": ("GPU memory in all.", _total_memory),
    "power_watts": ("Power drawn.", _gauge(Signal.POWER)),
    "temperature_celsius": ("Temperature.", _gauge(Signal.TEMPERATURE)),
    "throttled": ("1 if heat or the power brake slows it down.", _gauge(Signal.THROTTLED)),
    "healthy": ("0 if its exporter shows a hardware fault, new or old.", healthy),
    "link_transmit_bytes_per_second": ("Traffic sent over NVLink or XGMI.", _gauge(Signal.LINK_SENT)),
    "link_receive_bytes_per_second": ("Traffic received over NVLink or XGMI.", _gauge(Signal.LINK_RECEIVED)),
}


class MonitorMetrics(Collector):
    def __init__(
        self, context: Context, monitors: Store[GPUMonitor], reconcilers: Mapping[str, MonitorReconciler]
    ) -> None:
        self._context, self._monitors, self._reconcilers = context, monitors, reconcilers

    def collect(self) -> Iterator[Metric]:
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
        for name, reconciler in self._reconcilers.items():
            if not (monitor := self._monitors.get(("", name))):
                continue
            status, node_states = monitor.status, reconciler.status.node_states
            counts = Counter(state for state, _ in node_states.values())
            for condition in status.conditions:
                conditions.add_metric([name, condition.type, condition.reason], condition.status == "True")
            for state in ("Busy", "Idle", "Unknown"):
                gpus.add_metric([name, state], getattr(status.gpus, state.lower()))
            allocated.add_metric([name], status.gpus.allocated)
            for state in NodeState:
                nodes.add_metric([name, state], counts[state])
            for node, (state, _) in node_states.items():
                states.add_metric([name, node, state], 1)
            for fault in status.faults:
                faults.add_metric([name, fault.node], 1)
            idle.add_metric([name], reconciler.status.idle_gpu_seconds(reconciler.subscription.latest))
        yield from (conditions, gpus, allocated, nodes, states, faults, idle)

    def gpu_text(self) -> Iterator[str]:
        """In the text format. Through prometheus_client, a scrape of 40,000 GPUs takes seconds."""
        gpus = list(self._gpus())
        for name, (meaning, value_of) in PER_GPU.items():
            metric = f"trainwarden_gpu_{name}"
            yield f"# HELP {metric} {meaning}\n# TYPE {metric} gauge\n"
            for start in range(0, len(gpus), _LINES_AT_A_TIME):
                values = ((labels, value_of(gpu)) for labels, gpu in gpus[start : start + _LINES_AT_A_TIME])
                yield "".join([f"{metric}{{{labels}}} {float(v)}\n" for labels, v in values if v is not None])

    def _gpus(self) -> Iterator[tuple[str, Reading]]:
        template = ",".join(f'{name}="{{}}"' for name in GPU_LABELS)
        for monitor, reconciler in self._reconcilers.items():
            spec, latest = reconciler.subscription.spec, reconciler.subscription.latest
            for node, use in latest.nodes.items() if latest.is_fresh(spec, time.time()) else ():
                for reading in (gpu.reading for gpu in use.counted if gpu.readable):
                    namespace, holder = min(reading.holders, default=("", ""))
                    pod = self._context.pods.get((namespace, holder))
                    job = pod.training_job if pod else ""
                    worker = pod.meta.labels.get(INDEX_LABEL, "") if pod and job else ""
                    # The rest are names and labels of Kubernetes objects, which have nothing to escape.
                    gpu = reading.device.name.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
                    yield template.format(gpu, monitor, namespace, node, job, worker, holder), reading
