"""What GPUMonitors have measured, in the form that TrainingJobs are judged by."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trainwarden.api.meta import Key
from trainwarden.model.cluster import Node


@dataclass(frozen=True, slots=True)
class PodGpus:
    """The GPUs that one pod holds. It exists only when all of them were read."""

    idle_seconds: float = 0  # observed without a gap; 0 if any of them is busy
    working_power: bool = False  # one draws the power of real work, not of a wait
    fault: str = ""  # a hardware fault that began while the pod held the GPU
    # These are set only if it is known which GPUs are the pod's.
    utilization: tuple[float, ...] = ()  # of each, from 0 to 1: its highest in the last few rounds
    throttled: int = 0  # how many of them are
    temperature: float | None = None  # of the hottest
    fault_persists: bool = False  # for longer than one bad reading can last
    fault_may_be_transient: bool = False  # it is a health check's verdict, which a failed poll gives too


@dataclass(frozen=True, slots=True)
class QueriedProgress:
    """A series of `queries.progress`."""

    quiet_seconds: float  # observed without a gap since it last changed, or else first appeared
    changed: float | None = None  # when it was last seen to change


@dataclass(frozen=True, slots=True)
class Evidence:
    """One round of one GPUMonitor."""

    observed: float
    expires: float
    # Whether a progress query is set but gave no trustworthy answer: jobs may be advancing unseen.
    progress_unknown: bool = False
    pod_gpus: Mapping[Key, PodGpus] = field(default_factory=dict)
    job_progress: Mapping[Key, QueriedProgress] = field(default_factory=dict)
    pod_progress: Mapping[Key, QueriedProgress] = field(default_factory=dict)
    faulty_nodes: Mapping[str, str] = field(default_factory=dict)  # name -> the fault
    # Nodes that do not exist but that the pool could add: one for each.
    possible_nodes: tuple[Node, ...] = ()
