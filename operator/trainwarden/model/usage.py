"""What pods take of a node, and whether they will give it back."""

from enum import Enum, auto
from typing import NamedTuple

from trainwarden.api.meta import Meta
from trainwarden.model.cluster import Resources

JobId = tuple[str, str]  # a TrainingJob's namespace and UID


class Lifetime(Enum):
    TERMINATING = auto()
    FINITE = auto()  # a Job owns it
    LASTING = auto()  # it may run for ever, as a notebook does


class Usage(NamedTuple):
    """Of one pod, or of several that are alike in all else."""

    node: str
    requests: Resources
    priority: int = 0
    lifetime: Lifetime = Lifetime.FINITE
    job: JobId | None = None


def lifetime_of(pod: Meta) -> Lifetime:
    if pod.deleted:
        return Lifetime.TERMINATING
    return Lifetime.FINITE if pod.owner and pod.owner.kind == "Job" else Lifetime.LASTING
