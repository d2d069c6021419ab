"""Everything that one decision about one TrainingJob may look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.meta import Meta
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.decisions.job.log_progress import LogProgress
from trainwarden.decisions.job.refresh import REFRESH_SECONDS
from trainwarden.decisions.placement.requests import Allocation, Eviction, Option
from trainwarden.model.children import Claim, Job, Service, WarningEvent
from trainwarden.model.cluster import Container, Node, Pod
from trainwarden.model.dra import ClaimTemplate
from trainwarden.model.evidence import Evidence
from trainwarden.model.policies import PriorityClass
from trainwarden.protocol.layout import COLLECTOR, TRAINER
from trainwarden.protocol.state import WorkerState

_MAX_REQUEST = 253


@dataclass(frozen=True, slots=True)
class Worker:
    index: int
    pod: Pod | None = None
    node: Node | None = None
    state: WorkerState | None = None  # None if its collector was not asked, or did not answer
    collector_error: str = ""  # why it did not answer

    def container(self, name: str) -> Container | None:
        return next((each for each in self.pod.containers if each.name == name), None) if self.pod else None

    @property
    def node_name(self) -> str:
        return self.pod.node if self.pod else ""

    @property
    def has_ready_node(self) -> bool:
        return self.node is not None and self.node.ready

    @property
    def has_run(self) -> bool:
        trainer = self.container(TRAINER)
        return trainer is not None and (trainer.running or trainer.exit_code is not None)

    @property
    def is_running(self) -> bool:
        trainer = self.container(TRAINER)
        return trainer is not None and trainer.running

    @property
    def should_answer(self) -> bool:
        collector = self.container(COLLECTOR)
        return self.is_running and collector is not None and collector.running

    def __str__(self) -> str:
        return f"worker {self.index}" + (f" on {self.node_name}" if self.node_name else "")


@dataclass(frozen=True)
class FailureDetails:
    """Evidence that is gathered only when an attempt is about to end."""

    logs: Mapping[int, str] = field(default_factory=dict)  # the end of each worker's log
    stopped: frozenset[int] = frozenset()  # workers whose trainer the kubelet is known to have stopped


@dataclass(frozen=True)
class JobSnapshot:
    resource: TrainingJob  # with the status as it is stored; decisions pass the new one to each other
    now: float = 0
    options: tuple[Option, ...] = ()
    options_digest: str = ""
    spec_error: str = ""  # why no valid Job can be made from this spec
    create_error: str = ""  # why the API server last refused one of its children
    allocation: Allocation | None = None
    eviction: Eviction | None = None
    priority_class: PriorityClass | None = None  # the one that it names, or the cluster's default
    refresh: int = REFRESH_SECONDS

    batch_job: Job | None = None  # whatever Job has the name in `status.placement`, ours or not
    old_jobs: Sequence[Job] = ()
    service: Service | None = None
    claim_templates: Sequence[ClaimTemplate] = ()  # all that it owns
    workers: Sequence[Worker] = ()  # by index, for the present placement
    old_workers: Sequence[Worker] = ()  # pods of earlier Jobs
    deleted_pods: Sequence[Pod] = ()  # since the last pass, as they were last seen
    is_catching_up: bool = False  # the operator has just started, so what it sees may have happened long ago
    claims: Mapping[str, Claim] = field(default_factory=dict)
    upstream_jobs: Mapping[str, TrainingJob] = field(default_factory=dict)  # by `dependsOn` and `fromJob`
    warnings: Mapping[str, WarningEvent] = field(default_factory=dict)  # the latest about each UID

    evidence: Sequence[Evidence] = ()
    evidence_due: bool = False  # the operator has just started, so a monitor may not have reported yet
    log: LogProgress | None = None
    failure_details: FailureDetails | None = None

    @property
    def meta(self) -> Meta:
        return self.resource.meta

    @property
    def spec(self) -> TrainingJobSpec:
        assert self.resource.spec is not None, "`decide` goes no further with an invalid spec"
        return self.resource.spec

    def owns(self, child: Meta) -> bool:
        return child.owner is not None and child.owner.uid == self.meta.uid

    def request(self, annotation: str) -> str | None:
        """The value of an annotation by which a user asks for a restart or a save."""
        return self.meta.annotations.get(annotation, "")[:_MAX_REQUEST] or None
