"""The rules for turning a node off, held through seeded runs of arrivals, outages, refusals and kills."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from bench.pool_world import GPU, POOL, Monitor, World
from tests.support.monitor.records import pod_of, spec_of
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.decisions.monitor.observation import failed
from trainwarden.decisions.pool.lifecycle import STOP_TIMEOUT
from trainwarden.decisions.pool.steps import ListNode, Pause
from trainwarden.model.pool_replies import UNANSWERED, Done, InProgress, Refused
from trainwarden.model.power import Stage, power_state_of

IDLE_FOR, TICK, MIN_NODES = 40, 5, 1
SPEC = spec_of(
    nodeSelector=POOL,
    interval=f"{TICK}s",
    idle={"for": f"{IDLE_FOR}s"},
    pool={"webhook": {"url": "http://127.0.0.1:1"}, "minNodes": MIN_NODES, "drainTimeout": "20s"},
)
CONTROL_PLANE, CORDONED, KEPT = UNTOUCHABLE = ("node-00", "node-01", "node-02")


class Killed(Exception):
    pass


class Trial:
    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.world = World(7, 2, boot=60, now=1_000_000)
        self.tally, self.chaos = Counter(), True
        self.hidden, self.outage_ends = {}, 0
        self.stuck, self.loaded = {}, {}  # until when an exporter is stuck, and a host process has a model
        self.stuck_since, self.written, self.stranded = {}, set(), Counter()
        self.miswired, self.ignored = self.draw.choice([None, None, "node-06"]), Counter()
        self.disturbed = dict.fromkeys(self.world.machines, self.world.now)  # what really happened
        self._edit(CONTROL_PLANE, labels={**POOL, "node-role.kubernetes.io/control-plane": ""})
        self._edit(KEPT, annotations={"trainwarden.dev/keep": "true"})
        self.world.machines[CORDONED].node = replace(self.world.machines[CORDONED].node, unschedulable=True)
        self.monitor = CheckedMonitor(self)

    def _edit(self, name, **meta):
        machine = self.world.machines[name]
        machine.node = replace(machine.node, meta=replace(machine.node.meta, **meta))

    def happens(self, chance):
        return self.chaos and self.draw.random() < chance

    def land_pod(self):
        """Past the scheduler, and so past any cordon."""
        machine = self.draw.choice(list(self.world.machines.values()))
        gpus = self.draw.randint(0, min(1, machine.slots.count("")))
        owner = self.draw.choice([None, "Job", "ReplicaSet"])
        paths = (("out", "/mnt/results"),) if self.happens(0.05) else ()
        pod = pod_of(f"landed-{self.draw.random()}", "", {GPU: gpus}, owner, host_paths=paths)
        if machine.powered and machine.node.ready:
            self.world.bind(pod, machine)
            self.written |= {machine.node.name} if paths else set()
        elif (power := power_state_of(machine.node)) and power.stage is Stage.OFF and self.happens(0.3):
            self.world.bind(replace(pod, host_paths=()), machine)
            self.tally["bound while off"] += 1

    def scrape(self, name, machine):
        world, now = self.world, self.world.now
        stray = self.happens(0.005)  # a process that asked Kubernetes for no GPU
        if now < self.stuck.get(name, 0) and machine.details:
            self.stuck_since.setdefault(name, now)
            details = machine.details
            world.scrape(machine, [samples[-1][1] for samples in machine.samples])
            machine.details = details
            return
        self.stuck_since.pop(name, None)
        percents = (90 if stray or (held and self.draw.random() < 0.5) else 0 for held in machine.slots)
        world.scrape(machine, percents, 20_000 * (now < self.loaded.get(name, 0)))
        self.disturbed[name] = now if stray else self.disturbed[name]

    def tick(self):
        world, draw = self.world, self.draw
        if self.happens(0.03):
            for index in range(draw.randint(1, 4)):
                name = f"job-{world.now}-{index}"
                world.pods[name] = pod_of(name, "", {GPU: draw.randint(1, 2)}, "Job")
        if self.happens(0.08):
            self.land_pod()
        for name, pod in list(world.pods.items()):
            if pod.node and self.happens(0.06):
                world.delete(name)
        if self.happens(0.02):
            self.hidden[draw.choice(list(world.machines))] = world.now + draw.choice([10, 120])
        if self.happens(0.005):
            self.outage_ends = world.now + draw.choice([10, 200])
        for spells in (self.stuck, self.loaded):
            if self.happens(0.01):
                spells[draw.choice(list(world.machines))] = world.now + draw.choice([60, 400])
        world.schedule()
        for name, machine in world.machines.items():
            if machine.powered and machine.node.ready and world.now >= self.hidden.get(name, 0):
                self.scrape(name, machine)
            if any(machine.slots) or not machine.powered:
                self.disturbed[name] = world.now
        try:
            self.monitor.read()
            self.monitor.reconcile()
        except Killed:
            self.tally["kills"] += 1
            self.monitor = CheckedMonitor(self)
        self.check()
        world.pass_time(TICK)

    def check(self):
        machines = self.world.machines
        states = [power for machine in machines.values() if (power := power_state_of(machine.node))]
        assert (
            sum(power.stage in (Stage.DRAINING, Stage.STOPPING) and not power.answered for power in states)
            <= 1
        )
        assert machines[CORDONED].node.unschedulable
        assert not any(machines[name].node.is_scaled_down for name in UNTOUCHABLE)
        for pod in self.world.pods.values():
            power = pod.node and power_state_of(machines[pod.node].node)
            if power and power.stage is Stage.OFF and not self.monitor.snapshot().paused(("start", pod.node)):
                self.stranded[pod.meta.name] += 1
                assert self.stranded[pod.meta.name] < 10, "bound to a node that stays off"
        for machine in machines.values():
            up = machine.powered and self.world.now >= machine.switched + self.world.boot
            assert up or (machine.node.unschedulable and machine.node.is_scaled_down), (
                "down, but open to pods"
            )


class CheckedMonitor(Monitor):
    def __init__(self, trial):
        super().__init__(trial.world, SPEC)
        self.trial = trial

    def read(self):
        if self.world.now < self.trial.outage_ends:
            self.observation = failed(self.observation, "Unreachable", "", self.world.now)
        else:
            super().read()

    def take(self, steps):
        for step in steps:
            if self.trial.happens(0.02):
                raise Killed
            if isinstance(step, ListNode) and self.trial.happens(0.1):
                self.trial.land_pod()
            super().take([step])

    def set_power(self, machine, power):
        name, now, before = machine.node.name, self.world.now, power_state_of(machine.node)
        if power and power.stage is Stage.STOPPING and before.stage is Stage.DRAINING:
            assert now - before.since >= 5
            assert now - max(self.trial.disturbed[name], self.started) >= IDLE_FOR
            assert now >= self.trial.outage_ends
            assert name not in self.trial.written, "it has the only copy of somebody's data"
            assert all(gpu["DCGM_FI_DEV_FB_USED"] < 1000 for gpu in machine.details), "a model is loaded"
            assert now - self.trial.stuck_since.get(name, now) <= 100, "its exporter is stuck"
            assert not self.trial.ignored[name], "its last power-off reached another machine"
            assert now - machine.samples[0][-1][0] <= SPEC.stale_seconds
            assert all(pod.node for pod in self.world.pods.values()), "a waiting pod could use it"
            assert sum(other.open for other in self.world.machines.values()) >= MIN_NODES
        if power and power.stage is Stage.STARTING and before.answered and now > before.since + STOP_TIMEOUT:
            self.trial.ignored[name] += before.stage is Stage.STOPPING
        self.trial.tally["aborts"] += not power and before.stage is Stage.DRAINING
        super().set_power(machine, power)

    def evict(self, node, pods):
        assert all(pod.meta.owner.kind == "ReplicaSet" and not pod.wants_gpus for pod in pods)
        if self.trial.happens(0.3):
            return Pause(("call", node), self.world.now, 2, "a disruption budget")
        self.trial.tally["evictions"] += 1
        return super().evict(node, pods)

    def call(self, node, power):
        trial = self.trial
        assert power_state_of(self.world.machines[node].node) == power, "acted before recording"
        if power.stage is Stage.STOPPING:
            assert not [pod for pod in self.world.pods.values() if pod.node == node], "lost a pod"
        unanswered = InProgress(UNANSWERED, "no reply", 10)
        if not power.handle and self.world.machines[node].powered and trial.happens(0.01):
            return Refused(PoolCause.PERMISSION, "no")
        if trial.happens(0.2):  # the request is lost
            return unanswered
        if node != trial.miswired:
            super().call(node, power)
        trial.tally[power.stage] += 1
        return unanswered if trial.happens(0.2) else Done()  # the reply is lost


def run(seeds):
    tally = Counter()
    for seed in seeds:
        trial = Trial(seed)
        for _ in range(300):
            trial.tick()
        tally += trial.tally
        # Left in peace, it ends with every spare node off and no other cordon.
        trial.chaos, machines = False, trial.world.machines
        for name in list(trial.world.pods):
            trial.world.delete(name)
        for _ in range(1000):
            trial.tick()
            stages = {
                name: (power := power_state_of(each.node)) and power.stage for name, each in machines.items()
            }
            needed = {*UNTOUCHABLE, *trial.written, *(+trial.ignored)}
            if all(stages[name] is (None if name in needed else Stage.OFF) for name in machines):
                tally += Counter(written=len(trial.written), ignored=len(+trial.ignored))
                break
        else:
            pytest.fail(f"seed {seed} ends in {stages}")
    return tally


@pytest.mark.parametrize("seeds", [range(20), pytest.param(range(20, 300), marks=pytest.mark.long)])
def test_the_rules_hold(seeds):
    tally = run(seeds)
    assert (
        min(
            tally[event]
            for event in (
                Stage.STOPPING,
                Stage.STARTING,
                "kills",
                "aborts",
                "evictions",
                "written",
                "ignored",
                "bound while off",
            )
        )
        >= 3
    ), tally


def test_pods_that_were_on_their_way_get_five_seconds_to_arrive():
    world = World(2, 1, boot=60, now=1_000_000.9)  # the annotation keeps only whole seconds
    monitor, times = Monitor(world, SPEC), {}
    while Stage.STOPPING not in times:
        for machine in world.machines.values():
            world.scrape(machine, [0])
        monitor.read()
        monitor.reconcile()
        for power in filter(None, (power_state_of(machine.node) for machine in world.machines.values())):
            times.setdefault(power.stage, world.now)
        world.pass_time(2)
    assert times[Stage.STOPPING] - times[Stage.DRAINING] >= 5
