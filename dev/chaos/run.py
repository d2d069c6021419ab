"""One chaos run: start the jobs, inject the faults, and check the result."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from dev.chaos import queue_checks
from dev.chaos.faults import FaultInjector
from dev.chaos.proxy import FaultyProxy
from dev.chaos.replicas import Replicas
from dev.chaos.workload import PRIORITY_CLASSES, Workload
from dev.cluster.api import Api, Object, condition, resource
from dev.cluster.base import Cluster
from dev.cluster.monitoring import Prometheus
from dev.cluster.priorities import priority_classes
from dev.fakes.hardware import PowerWebhook
from dev.host.waiting import wait_for
from trainwarden.api.names import POWER_ANNOTATION

_MONITOR = "chaos"
_LONGEST_PAUSE = 2.5
_TRIES_PER_FAULT = 20


@dataclass
class Report:
    faults: Counter[str] = field(default_factory=Counter)
    violations: list[str] = field(default_factory=list)
    jobs: int = 0
    queued_jobs: int = 0
    endings: Counter[str] = field(default_factory=Counter)  # of attempts
    power: Counter[str] = field(default_factory=Counter)
    takeovers: list[float] = field(default_factory=list)
    logs: dict[str, str] = field(default_factory=dict)


def run(
    cluster: Cluster,
    api: Api,
    prometheus: Prometheus,
    *,
    seed: int,
    faults: int | Sequence[str],
    say: Callable[[str], object] = print,
) -> Report:
    """`faults` is how many to draw, or which to cause. The seed fixes the draws, but not the timing."""
    report = Report()

    def switch(node: str, on: bool) -> None:
        if not on and cluster.nodes[node].on and cluster.nodes[node].processes("/evidence/trainer.py"):
            report.violations.append(f"{node} was turned off under a trainer")
        report.power["on" if on else "off"] += cluster.nodes[node].on != on
        cluster.switch(node, on)

    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(FaultyProxy(api.server, api.authority))
        power = stack.enter_context(PowerWebhook(switch))
        replicas, workload = Replicas(cluster, proxy), Workload(cluster, api, Random(seed))
        stack.enter_context(replicas.rerouted())
        api.apply(_monitor(cluster, prometheus, power))
        stack.callback(api.delete, "GPUMonitor", _MONITOR)
        stack.enter_context(priority_classes(api, *PRIORITY_CLASSES))
        samples = stack.enter_context(queue_checks.sampling(api))
        workload.submit_stuck_job()
        injector = FaultInjector(cluster, api, proxy, replicas, workload, prometheus, Random(seed))
        pace = Random(seed)
        for kind in _draw(injector, faults, report.faults, Random(seed)):
            workload.submit_if_room()
            replicas.replace_ended()
            time.sleep(pace.uniform(0, _LONGEST_PAUSE))
            if injector.kinds[kind][1]():
                report.faults[kind] += 1
                say(f"{time.strftime('%T')} {report.faults.total():3} {kind}")
        injector.wait_for_all_to_end()
        kinds = injector.kinds if isinstance(faults, int) else faults
        report.violations += [
            f"never found a target for: {kind}" for kind in kinds if not report.faults[kind]
        ]
        report.violations += _settle(cluster, api, replicas, workload)
        report.violations += [*workload.violations(), *proxy.non_leader_writes, *replicas.tracebacks()]
    for check in (queue_checks.splits, queue_checks.queue_jumps):
        report.violations += check(samples, workload.shapes)
    report.queued_jobs = len(queue_checks.waiting_jobs(samples) & workload.scripts.keys())
    report.jobs, report.takeovers, report.logs = len(workload.scripts), injector.takeovers, replicas.logs
    for job in api.list("TrainingJob"):
        report.endings.update(entry["reason"] for entry in job["status"].get("history", []))
    return report


def _draw(
    injector: FaultInjector, wanted: int | Sequence[str], caused: Counter[str], rng: Random
) -> Iterator[str]:
    if isinstance(wanted, int):
        weights = [weight for weight, _ in injector.kinds.values()]
        for _ in range(wanted * _TRIES_PER_FAULT):
            if caused.total() < wanted:
                yield from rng.choices(list(injector.kinds), weights)
    # So that no kind goes untried.
    for kind in injector.kinds if isinstance(wanted, int) else wanted:
        yield from (kind for _ in range(_TRIES_PER_FAULT) if not caused[kind])


def _settle(cluster: Cluster, api: Api, replicas: Replicas, workload: Workload) -> Iterator[str]:
    def wait_until_none(remaining: Callable[[], list[str]], timeout: float) -> None:
        def is_done() -> bool:
            replicas.replace_ended()
            return not remaining()

        with contextlib.suppress(TimeoutError):  # the workload reports what remains
            wait_for(is_done, timeout=timeout)

    def is_back(node: Object) -> bool:
        marked = POWER_ANNOTATION in node["metadata"].get("annotations", {})
        return (
            not marked
            and not node["spec"].get("unschedulable")
            and condition(node, "Ready")["status"] == "True"
        )

    api.patch("GPUMonitor", _MONITOR, {"spec": {"pool": {"minNodes": 1}}})
    wait_until_none(workload.unfinished, 300)
    yield from (f"{name} did not end beside the stuck job" for name in workload.unfinished())
    yield from workload.remove_stuck_job()
    wait_until_none(workload.children, 120)
    for name in cluster.nodes:
        try:
            api.wait("Node", name, is_back, timeout=120)
        except TimeoutError:
            yield f"{name} was left cordoned or off: {api.wait('Node', name)['metadata']['annotations']}"
    replicas.keep_logs()


def _monitor(cluster: Cluster, prometheus: Prometheus, power: PowerWebhook) -> Object:
    spec = {
        "nodeSelector": {"kubernetes.io/hostname": cluster.rocm.name},
        "prometheus": {"url": cluster.expose(prometheus.url), "staleAfter": "5s"},
        "interval": "1s",
        "idle": {"for": "3s"},
        "pool": {
            "minNodes": 0,
            "webhook": {"url": cluster.expose(power.url)},
            "ignoreHostPaths": [str(cluster.shared_storage)],
        },
    }
    return resource("GPUMonitor", _MONITOR, spec)
