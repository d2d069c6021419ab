"""Everything that one decision about one TrainingJob may look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trainwarden.api.trainingjob import TrainingJob
from trainwarden.decisions.job.log_progress import LogProgress
from trainwarden.decisions.job.refresh import REFRESH_SECONDS
from trainwarden.decisions.placement.groups import Option
from trainwarden.decisions.placement.queue import Allocation
from trainwarden.model.children import Claim, Job, Service, WarningEvent
from trainwarden.model.cluster import Container, Node, Pod
from trainwarden.model.evidence import Evidence
from trainwarden.protocol.layout import COLLECTOR, TRAINER
from trainwarden.protocol.state import WorkerState


@dataclass(frozen=True, slots=True)
class Worker:
    index: int
    pod: Pod | None = None
    node: Node | None = None
    state: WorkerState | None = None  # None if its collector was not asked, or did not answer
    silence: str = ""  # why it did not answer

    def container(self, name: str) -> Container | None:
        return next((each for each in self.pod.containers if each.name == name), None) if self.pod else None

    @property
    def node_name(self) -> str:
        return self.pod.node if self.pod else ""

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
    job: TrainingJob
    options: tuple[Option, ...] = ()
    options_digest: str = ""
    flaw: str = ""  # why no valid Job can be made from this spec
    refusal: str = ""  # why the API server last refused one of its children
    allotment: Allocation | None = None
    refresh: int = REFRESH_SECONDS

    child: Job | None = None  # whatever Job has the name in `status.placement`, ours or not
    other_children: Sequence[Job] = ()
    service: Service | None = None
    workers: Sequence[Worker] = ()  # by index, for the present placement
    leftovers: Sequence[Worker] = ()  # pods of earlier Jobs
    departed: Sequence[Pod] = ()  # those that have gone since the last pass, as they were last seen
    is_unwatched: bool = False  # the operator has just started, so what it sees may have happened long ago
    claims: Mapping[str, Claim] = field(default_factory=dict)
    relatives: Mapping[str, TrainingJob] = field(default_factory=dict)  # its ancestors and `fromJob`s
    complaints: Mapping[str, Sequence[WarningEvent]] = field(default_factory=dict)  # by UID, latest last

    evidence: Sequence[Evidence] = ()
    evidence_due: bool = False  # the operator has just started, so a monitor may not have reported yet
    log: LogProgress | None = None
    inquest: FailureDetails | None = None
