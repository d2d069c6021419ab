"""One TrainingJob in a model of a cluster, with a clock that the test moves."""

import itertools
from dataclasses import dataclass, replace

from tests.unit.job.fleets import fleet_of, gpu_node, run_round
from trainwarden.api import names
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import TrainingJobStatus
from trainwarden.api.meta import Meta, Owner
from trainwarden.api.resource import Resource
from trainwarden.decisions.job import actions
from trainwarden.decisions.job.lifecycle import decide
from trainwarden.decisions.job.refresh import REFRESH_SECONDS
from trainwarden.decisions.job.snapshot import FailureDetails, JobSnapshot, Worker
from trainwarden.decisions.placement.queue import Round
from trainwarden.decisions.placement.requests import Option
from trainwarden.decisions.reporting import Event
from trainwarden.manifests.pod import child_labels
from trainwarden.model.children import Claim, Job, Service
from trainwarden.model.cluster import Container, Demand, Pod
from trainwarden.protocol import commands
from trainwarden.protocol.state import WorkerState
from trainwarden.protocol.waits import RankWait, WaitKind

START = 1_800_000_000
RUNNING = (Container("collector", running=True), Container("trainer", running=True))
OWNER = Owner("trainwarden.dev/v1alpha1", "TrainingJob", "job", "job-uid")


@dataclass
class Member:
    """A pod, and what its collector would say."""

    index: int
    pod: Pod
    state: WorkerState | None = None
    silent: bool = False
    deaf: bool = False  # its processes outlive SIGKILL

    def report(self, **changes):
        self.state = replace(self.state, **changes)

    def change(self, **changes):
        self.pod = replace(self.pod, **changes)

    def exit(self, code, reason=""):
        ended = (Container("trainer", exit_code=code, reason=reason),)
        self.change(phase="Failed" if code else "Succeeded", containers=ended)
        self.state = None


class World:
    def __init__(self, **spec):
        self.now = START
        self.fields = {
            "image": "x",
            "command": ["train"],
            "workers": 2,
            "accelerators": [{"vendor": "CUDA"}],
        } | spec
        self.meta = Meta("job", "team", OWNER.uid, generation=1, created=START)
        self.status = TrainingJobStatus()
        self.nodes = {name: gpu_node(name) for name in ("n0", "n1", "n2")}
        self.child = self.service = self.pending_job = self.log = self.eviction = None
        self.members, self.events, self.evidence = [], [], []
        self.logs, self.stopped_by_kubelet = {}, frozenset()
        self.schedulable, self.evidence_due, self.spec_error = True, False, ""
        self.refresh, self.round = REFRESH_SECONDS, Round()
        self.is_catching_up, self.deleted_pods, self.kept_logs, self.commands = False, [], [], []
        self.actions, self._numbers = [], itertools.count()

    @property
    def workers(self):
        return [
            member
            for member in self.members
            if self.child and member.pod.meta.owner.uid == self.child.meta.uid
        ]

    @property
    def reasons(self):
        return [entry.reason for entry in self.status.history]

    @property
    def requeue_after(self):
        return self.decision.requeue_after(self.now)

    def condition(self, kind):
        return self.status.condition(kind)

    def edit(self, **fields):
        self.fields |= fields
        self.meta = replace(self.meta, generation=self.meta.generation + 1)

    def ask_for_restart(self):
        self.annotate("trainwarden.dev/restart")

    def annotate(self, key):
        self.meta = replace(self.meta, annotations={**self.meta.annotations, key: str(next(self._numbers))})

    def train(self, seconds=100, steps=50, **state):
        """All workers make progress for this long."""
        self.now += seconds
        for member in self.workers:
            age = member.state.age + seconds
            first = (member.state.first_step_age or 0) + seconds
            counts = {"steps": member.state.steps + steps, "step": member.state.steps + steps}
            member.report(
                age=age, first_step_age=first, has_signal=True, **{"quiet": 0, "waits": ()} | counts | state
            )
        return self.settle()

    def hang(self, seconds, frozen=False, waits=()):
        """`waits` has what each worker's one rank has waited for ever since its last progress."""
        self.now += seconds
        for member in self.workers:
            if state := member.state:
                if state.checkpoint_age is not None:
                    member.report(checkpoint_age=state.checkpoint_age + seconds)
                first = None if state.first_step_age is None else state.first_step_age + seconds
                wait = waits[member.index] if waits else RankWait(kind=WaitKind.PEERS) if frozen else None
                if wait:
                    wait = replace(wait, ranks=(member.index,), seconds=state.quiet + seconds)
                member.report(
                    age=state.age + seconds,
                    quiet=state.quiet + seconds,
                    first_step_age=first,
                    waits=(wait,) if wait else (),
                )
        return self.settle()

    def wait(self, seconds):
        self.now += seconds
        return self.settle()

    def settle(self):
        for _ in range(30):
            before = self._fingerprint()
            self.reconcile()
            self.run_cluster()
            if before == self._fingerprint():
                return self
        raise AssertionError("the operator never comes to rest")

    def _fingerprint(self):
        return self.status, self.child, self.pending_job, [replace(member) for member in self.members]

    def reconcile(self, *, recorded=True, applied=True):
        """The operator can die before it has written the status, or before it has acted."""
        snapshot = self._snapshot()
        self.decision = decide(snapshot)
        if self.decision.all_of(actions.ReadFailureDetails):
            details = FailureDetails(self.logs, self.stopped_by_kubelet)
            self.decision = decide(replace(snapshot, failure_details=details))
        self.pending_job = self.decision.pending_job if recorded and applied else None
        if recorded:
            self.status = TrainingJobStatus.model_validate(self.decision.status.to_json())
        if recorded and applied:
            self.actions += self.decision.actions
            for action in self.decision.actions:
                self._execute(action)

    def _snapshot(self):
        spec, placement = TrainingJobSpec.model_validate(self.fields), self.status.placement
        child = (
            self.child if self.child and placement and self.child.meta.name == placement.job_name else None
        )

        def seen(member):
            state = None if member.silent else member.state
            return Worker(member.index, member.pod, self.nodes.get(member.pod.node), state)

        current = {member.index: seen(member) for member in self.workers} if child else {}
        fleet = fleet_of(self.nodes.values(), [member.pod for member in self.members], now=self.now)
        self.round = run_round(fleet, filter(None, [self.pending_job]), self.round.refusals)
        return JobSnapshot(
            Resource(self.meta, spec, self.status),
            options=tuple(
                Option(choice, each, Demand({each.resource: spec.gpus_per_worker}))
                for choice, each in enumerate([] if self.spec_error else spec.accelerators)
            ),
            options_digest=spec.pod_digest,
            now=self.now,
            allocation=self.round.allocations.get(self.meta.key),
            eviction=self.eviction,
            batch_job=child,
            old_jobs=[self.child] if self.child and not child else [],
            service=self.service,
            workers=[
                current.get(index, Worker(index)) for index in range(placement.workers if placement else 0)
            ],
            old_workers=[seen(member) for member in self.members if not child or member not in self.workers],
            claims={"saves": Claim(Meta("saves"))} if spec.checkpoints else {},
            evidence=self.evidence,
            evidence_due=self.evidence_due,
            spec_error=self.spec_error,
            log=self.log,
            refresh=self.refresh,
            is_catching_up=self.is_catching_up,
            deleted_pods=self.deleted_pods,
        )

    def _execute(self, action):
        by_name = {member.pod.meta.name: member for member in self.members}
        match action:
            case Event():
                self.events.append(action)
            case actions.KeepLogs():
                self.kept_logs.append(action)
            case actions.WorkerCommand(Worker(pod=Pod(meta=pod)), command):
                self.commands.append(command)
                by_name[pod.name].change(
                    meta=replace(pod, annotations={commands.ANNOTATION: command.encode()})
                )
            case actions.TerminatePod(pod):
                by_name[pod.name].exit(143)
            case actions.DeleteObject(names.JOBS):
                self.child = None
            case actions.DeleteObject(names.SERVICES):
                self.service = None
            case actions.DeleteObject(names.PODS, pod):
                self.members.remove(by_name[pod.name])
            case actions.CreateService():
                self.service = Service(Meta("job-workers", owner=OWNER))
            case actions.CreateJob():
                assert self.child is None
                self._create_job(self.decision.status)

    def _create_job(self, status):
        name, uid = status.placement.job_name, f"uid-{next(self._numbers)}"
        self.child = Job(Meta(name, uid=uid, owner=OWNER), attempt=str(status.attempt))
        for index in range(status.placement.workers):
            owner = Owner("batch/v1", "Job", name, uid)
            meta = Meta(f"{name}-{index}-{uid}", "team", labels=child_labels(self.meta), owner=owner)
            self.members.append(Member(index, Pod(meta)))

    def run_cluster(self):
        """The scheduler, the kubelets, the launchers and the garbage collector each take a turn."""
        for member in list(self.members):
            node = self.nodes.get(member.pod.node)
            if member.pod.node and not (node and node.ready):
                continue
            if member.pod.meta.deleted:
                self.members.remove(member)
            elif member not in self.workers:
                member.change(meta=replace(member.pod.meta, deleted=self.now + 30))
            elif not member.pod.node:
                self._start(member)
            elif member.state:
                self._obey(member)

    def _start(self, member):
        avoid = self.status.placement.target.avoid_nodes if self.status.placement else []
        usable = [node.name for node in self.nodes.values() if node.ready and node.name not in avoid]
        if usable and self.schedulable and not member.pod.finished:
            member.change(node=usable[member.index % len(usable)], phase="Running", containers=RUNNING)
            member.state = WorkerState(attempt=int(self.child.attempt), takes_commands=True)

    def _obey(self, member):
        command = commands.Command.decode(member.pod.meta.annotations.get(commands.ANNOTATION, ""))
        member.report(dumped=max(command.dump, member.state.dumped))
        if member.state.stopped and command.run > member.state.attempt:
            member.state = WorkerState(attempt=command.run, takes_commands=True, dumped=member.state.dumped)
        elif command.stop >= member.state.attempt and not member.deaf:
            member.report(stopped=True)


def training(**spec):
    return World(**spec).settle().train()
