"""A simulated cluster, and a GPUMonitor on it that is made of the operator's own decision code.

Simulated are the clock, the scheduler, the machines and the exporter's samples. Everything from those
samples to the steps that are taken is the real code.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from trainwarden.api.meta import Meta
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.api.names import LOCAL_DATA_ANNOTATION, POWER_ANNOTATION
from trainwarden.decisions.monitor.attribution import Locator
from trainwarden.decisions.monitor.exporters import EXPORTERS
from trainwarden.decisions.monitor.observation import NOT_YET, lookback, observe
from trainwarden.decisions.monitor.queries import Query, sample_queries
from trainwarden.decisions.monitor.readings import Readings
from trainwarden.decisions.pool.lifecycle import after_call
from trainwarden.decisions.pool.plan import PoolPlan, plan
from trainwarden.decisions.pool.snapshot import PoolSnapshot
from trainwarden.decisions.pool.steps import (
    AnnotateLocalData,
    CallProvider,
    Evict,
    ListNode,
    Pause,
    PauseKey,
    SetPower,
    Step,
)
from trainwarden.decisions.pool.storage import may_leave_data, with_data_of
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.local_data import local_data_of
from trainwarden.model.node_contents import NodeContents, NodePod
from trainwarden.model.pool_replies import Done, Inventory, Outcome
from trainwarden.model.power import PowerState, Stage

GPU = "nvidia.com/gpu"
POOL = {"pool": "gpus"}
_NOTICED_AFTER = 40  # Kubernetes takes this long to see that a machine has gone
_MEMORY, _ENERGY = "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"
_DRIVER_MIB, _WORKLOAD_MIB = 500, 40_000
_DETAILS = [Query("", EXPORTERS[0], row) for row in EXPORTERS[0].metrics if row.name in (_MEMORY, _ENERGY)]


@dataclass
class Machine:
    node: Node
    slots: list[str]  # the pod on each GPU
    powered: bool = True
    switched: float = 0
    samples: list[list[tuple[float, float]]] = field(default_factory=list)  # for each GPU
    details: list[dict[str, float]] = field(default_factory=list)  # likewise: its other metrics

    @property
    def open(self) -> bool:
        return self.node.ready and not self.node.unschedulable


class World:
    def __init__(self, nodes: int, gpus: int, boot: float, now: float) -> None:
        self.now, self.boot = now, boot
        self.machines = {
            name: Machine(
                Node(Meta(name, labels=POOL), {GPU: gpus}), [""] * gpus, samples=[[] for _ in range(gpus)]
            )
            for name in (f"node-{number:02}" for number in range(nodes))
        }
        self.pods: dict[str, Pod] = {}
        self.pod_changes: dict[str, float] = {}
        self.pending_writers: list[Pod] = []

    def pass_time(self, seconds: float) -> None:
        self.now += seconds
        for machine in self.machines.values():
            delay = self.boot if machine.powered else _NOTICED_AFTER
            if machine.node.ready != machine.powered and self.now >= machine.switched + delay:
                machine.node = replace(machine.node, ready=machine.powered, ready_changed=self.now)

    def switch(self, name: str, on: bool) -> None:
        if (machine := self.machines[name]).powered != on:
            machine.powered, machine.switched = on, self.now

    def schedule(self) -> None:
        for pod in [pod for pod in self.pods.values() if not pod.node]:
            needed = pod.demand.requests.get(GPU, 0)
            fitting = [
                each for each in self.machines.values() if each.open and each.slots.count("") >= needed
            ]
            if fitting:
                self.bind(pod, min(fitting, key=lambda machine: machine.slots.count("")))
            elif not pod.unschedulable:
                self.pods[pod.meta.name] = replace(pod, unschedulable=f"Insufficient {GPU}")

    def bind(self, pod: Pod, machine: Machine) -> None:
        self.pods[pod.meta.name] = replace(pod, node=machine.node.name, phase="Running", unschedulable="")
        self.pending_writers += filter(may_leave_data, [self.pods[pod.meta.name]])
        for _ in range(int(pod.demand.requests.get(GPU, 0))):
            machine.slots[machine.slots.index("")] = pod.meta.name
            self.pod_changes[machine.node.name] = self.now

    def delete(self, name: str) -> None:
        pod = self.pods.pop(name)
        if pod.node and pod.wants_gpus:
            machine = self.machines[pod.node]
            machine.slots = ["" if holder == name else holder for holder in machine.slots]
            self.pod_changes[pod.node] = self.now

    def scrape(self, machine: Machine, percents: Iterable[float], stray_memory: float = 0) -> None:
        """`stray_memory` is the MiB that a process outside Kubernetes has on each GPU."""
        for samples, percent in zip(machine.samples, percents, strict=True):
            samples.append((self.now, percent))
            del samples[:-40]
        machine.details = [
            {_MEMORY: _DRIVER_MIB + stray_memory + (_WORKLOAD_MIB if holder else 0), _ENERGY: self.now}
            for holder in machine.slots
        ]


class Monitor:
    """Holds only what the operator holds in memory, so a new one stands for a restart."""

    _requests = itertools.count()

    def __init__(self, world: World, spec: GPUMonitorSpec) -> None:
        self.world, self.spec, self.observation = world, spec, NOT_YET
        self.started = world.now
        self.pauses: dict[PauseKey, Pause] = {}
        self.node_contents: dict[str, NodeContents] = {}
        world.pod_changes.clear()

    def read(self) -> None:
        world, spec = self.world, self.spec
        nodes, pods = self._nodes(), list(world.pods.values())
        seconds = lookback(spec, self.observation, world.now)
        readings = Readings(spec, Locator(nodes, pods, {}, None), world.machines, world.now)
        reply = [
            {
                "metric": {"Hostname": name, "gpu": str(index), "namespace": "team", "pod": holder},
                "values": recent,
            }
            for name, machine in world.machines.items()
            for index, (holder, samples) in enumerate(zip(machine.slots, machine.samples, strict=True))
            if samples and samples[-1][0] > world.now - seconds
            if (recent := [sample for sample in samples if sample[0] > world.now - seconds])
        ]
        readings.add_samples(next(sample_queries(spec, seconds)), reply)
        for query in _DETAILS:
            latest = [
                {"metric": {"Hostname": name, "gpu": str(index)}, "value": (0, values[query.metric.name])}
                for name, machine in world.machines.items()
                for index, values in enumerate(machine.details)
                if machine.samples[index][-1][0] > world.now - seconds
            ]
            readings.add_details(query, latest)
        self.observation = observe(spec, self.observation, readings, [], nodes, pods, world.now)

    def snapshot(self) -> PoolSnapshot:
        world = self.world
        return PoolSnapshot(
            "simulated",
            self.spec,
            world.now,
            self._nodes(),
            list(world.pods.values()),
            self.observation,
            self.started,
            world.pod_changes,
            lambda: f"request-{next(self._requests)}",
            Inventory(len(world.machines)),
            pauses=self.pauses,
            node_contents=self.node_contents,
            pending_writers=world.pending_writers,
        )

    def reconcile(self) -> PoolPlan:
        while (current := plan(self.snapshot())).steps or current.wants_round:
            if current.wants_round:
                self.read()
            self.take(current.steps)
        self.node_contents = {}
        return current

    def take(self, steps: Sequence[Step]) -> None:
        world = self.world
        for step in steps:
            if not isinstance(step, ListNode):
                self.node_contents = {}
            match step:
                case ListNode(name):
                    there = (NodePod(pod) for pod in world.pods.values() if pod.node == name)
                    self.node_contents[name] = NodeContents(tuple(there))
                case AnnotateLocalData(pods):
                    for pod in pods:
                        self.annotate_local_data(pod)
                case SetPower(node, power, annotations):
                    self.annotate(world.machines[node.name], annotations)
                    self.set_power(world.machines[node.name], power)
                case Evict(_, pods):
                    self.take([self.evict(step.node, pods)])
                case CallProvider(node, power):
                    outcome = self.call(node.name, power)
                    self.take(after_call(self.snapshot(), world.machines[node.name].node, power, outcome))
                case Pause(key):
                    self.pauses[key] = step

    def annotate_local_data(self, pod: Pod) -> None:
        machine = self.world.machines[pod.node]
        data = with_data_of([pod], (), local_data_of(machine.node), self.snapshot().pool)
        self.annotate(machine, {LOCAL_DATA_ANNOTATION: data.encode()})
        self.world.pending_writers.remove(pod)

    def annotate(self, machine: Machine, annotations: Mapping[str, str]) -> None:
        meta = machine.node.meta
        machine.node = replace(
            machine.node, meta=replace(meta, annotations={**meta.annotations, **annotations})
        )

    def set_power(self, machine: Machine, power: PowerState | None) -> None:
        node = machine.node
        others = {key: value for key, value in node.meta.annotations.items() if key != POWER_ANNOTATION}
        meta = replace(node.meta, annotations=others | ({POWER_ANNOTATION: power.encode()} if power else {}))
        machine.node = replace(
            node,
            meta=meta,
            unschedulable=node.unschedulable if power and node.is_scaled_down else bool(power),
        )

    def evict(self, node: str, pods: Sequence[Pod]) -> Pause:
        for pod in pods:
            self.world.delete(pod.meta.name)
        return Pause(("call", node), self.world.now, 1)

    def call(self, node: str, power: PowerState) -> Outcome:
        self.world.switch(node, power.stage is Stage.STARTING)
        return Done()

    def _nodes(self) -> list[Node]:
        return [machine.node for machine in self.world.machines.values()]
