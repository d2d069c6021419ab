"""GPU-hours paid for, and how long jobs wait, over a synthetic week. Simulated: see `bench.week`."""

import argparse
import math
import statistics
from dataclasses import dataclass, field, replace

from bench.figures import verdict
from bench.pool_world import GPU, POOL, Monitor, World
from bench.week import BOOT, GPUS_PER_NODE, HOUR, MINUTE, NODES, WEEK, Work, synthetic_week
from trainwarden.api.meta import Meta
from trainwarden.api.monitor_spec import GPUMonitorSpec
from trainwarden.decisions.monitor import reclaim
from trainwarden.model.cluster import Demand, Pod

_EPOCH = 1_800_000_000
_STEP = 30  # also the scrape interval, and the monitor's default one
_REQUESTS_IDLE_FOR = 10 * MINUTE
_TARGET = 0.85
# Every duration and threshold is the default.
_SPEC = GPUMonitorSpec.model_validate(
    {
        "nodeSelector": POOL,
        "prometheus": {"url": "http://simulated"},
        "reclaim": {"action": "Release"},
        "pool": {"webhook": {"url": "http://simulated"}},
    }
)


@dataclass
class Result:
    gpu_hours: float = 0
    waits: list[float] = field(default_factory=list)  # of jobs
    released: int = 0
    interrupted: int = 0  # releases of a notebook that would have been used again


class AlwaysOn:
    """Replays the week. Subclasses add a policy."""

    def __init__(self, week: list[Work]) -> None:
        self.world = World(NODES, GPUS_PER_NODE, BOOT, _EPOCH)
        self.result = Result()
        self._coming = week[::-1]
        self._present: dict[Work, float | None] = {}  # and when it started

    def replay(self) -> Result:
        world = self.world
        while world.now < _EPOCH + WEEK:
            self._come_and_go()
            world.schedule()
            self._start()
            self.result.gpu_hours += self.nodes_paid_for() * GPUS_PER_NODE * _STEP / HOUR
            self.act()
        self.result.waits += [
            WEEK - w.arrives for w, at in self._present.items() if at is None and not w.notebook
        ]
        return self.result

    def nodes_paid_for(self) -> float:
        return sum(machine.powered for machine in self.world.machines.values())

    def act(self) -> None:
        self.world.pass_time(_STEP)

    def _come_and_go(self) -> None:
        world = self.world
        for work, started in list(self._present.items()):
            if started is not None and world.now >= started + work.lasts:
                self._end(work)
        while self._coming and _EPOCH + self._coming[-1].arrives <= world.now:
            self._present[work := self._coming.pop()] = None
            for name in _pod_names(work):
                world.pods[name] = Pod(Meta(name, "team", uid=name), Demand({GPU: work.gpus}))

    def _start(self) -> None:
        for work, started in self._present.items():
            if started is None and all(self.world.pods[name].node for name in _pod_names(work)):
                self._present[work] = self.world.now
                if not work.notebook:
                    self.result.waits.append(self.world.now - _EPOCH - work.arrives)

    def _end(self, work: Work) -> None:
        del self._present[work]
        for name in _pod_names(work):
            self.world.delete(name)


def _pod_names(work: Work) -> list[str]:
    return [f"{work.name}-{index}" for index in range(work.pods)]


class ByRequests(AlwaysOn):
    """As Cluster Autoscaler does with pods that cannot move: off after 10 minutes with no GPU requested."""

    def act(self) -> None:
        world, machines = self.world, list(self.world.machines.values())
        waiting = sum(pod.demand.requests[GPU] for pod in world.pods.values() if not pod.node)
        needed = math.ceil(waiting / GPUS_PER_NODE) - sum(each.powered and not each.open for each in machines)
        for machine in machines:
            node = machine.node
            empty_since = max(world.pod_changes.get(node.name, _EPOCH), node.ready_changed)
            if not machine.powered and needed > 0:
                world.switch(node.name, True)
                needed -= 1
            elif machine.open and not any(machine.slots) and world.now - empty_since >= _REQUESTS_IDLE_FOR:
                world.switch(node.name, False)
                machine.node = replace(node, ready=False)
        world.pass_time(_STEP)


class PerfectForesight(AlwaysOn):
    """Ends a notebook with its last burst, and pays for a node only while pods are on it."""

    def __init__(self, week: list[Work]) -> None:
        super().__init__([replace(work, lasts=work.bursts[-1][1]) for work in week])

    def nodes_paid_for(self) -> float:
        return sum(any(machine.slots) for machine in self.world.machines.values())


class Trainwarden(AlwaysOn):
    def __init__(self, week: list[Work]) -> None:
        super().__init__(week)
        self._monitor = Monitor(self.world, _SPEC)
        self._warned: dict[str, float] = {}

    def act(self) -> None:
        world, monitor = self.world, self._monitor
        in_use = {
            name
            for work, started in self._present.items()
            if started is not None and any(start <= world.now - started < end for start, end in work.bursts)
            for name in _pod_names(work)
        }
        for machine in world.machines.values():
            if machine.powered and machine.node.ready:
                world.scrape(machine, (90 if holder in in_use else 0 for holder in machine.slots))
        monitor.read()
        self._reclaim()
        end = world.now + _STEP
        while world.now < end:
            world.pass_time(min(monitor.reconcile().requeue_at or end, end) - world.now)

    def _reclaim(self) -> None:
        if not (rules := self._monitor.spec.reclaim):
            return
        now = self.world.now
        idle_pods = reclaim.idle_pods(rules, self.world.pods.values(), self._monitor.observation)
        self._warned = {one.pod.meta.name: self._warned.get(one.pod.meta.name, now) for one in idle_pods}
        due = {
            one.pod.meta.name
            for one in idle_pods
            if reclaim.is_due(rules, one, self._warned[one.pod.meta.name], now)
        }
        for work, started in list(self._present.items()):
            if due.intersection(_pod_names(work)):
                self.result.released += 1
                self.result.interrupted += started is None or now < started + work.bursts[-1][1]
                self._end(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    for seed in parser.parse_args().seeds:
        week = synthetic_week(seed)
        results = {
            "always on": AlwaysOn(week).replay(),
            "by requests, 10 min": ByRequests(week).replay(),
            "perfect foresight": PerfectForesight(week).replay(),
            "trainwarden": Trainwarden(week).replay(),
        }
        most, least = results["always on"].gpu_hours, results["perfect foresight"].gpu_hours
        notebooks = sum(work.notebook for work in week)
        print(f"Simulated week {seed}: {len(week) - notebooks} jobs, {notebooks} notebooks")
        print(f"{'':22}{'GPU-hours':>10}{'of foresight saving':>21}{'mean wait':>12}{'95th pct':>12}")
        for name, result in results.items():
            mean, slow = statistics.mean(result.waits), statistics.quantiles(result.waits, n=20)[-1]
            share = (most - result.gpu_hours) / (most - least)
            print(f"{name:22}{result.gpu_hours:10.0f}{share:21.1%}{mean / 60:8.1f} min{slow / 60:8.1f} min")
        ours = results["trainwarden"]
        is_met = most - ours.gpu_hours >= _TARGET * (most - least)
        print(f"Target: at least {_TARGET:.0%} of the saving of perfect foresight: {verdict(is_met)}")
        print(
            f"Released {ours.released} notebooks, of which {ours.interrupted} would have been used again.\n"
        )


if __name__ == "__main__":
    main()
