"""What a pool's plan is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trainwarden.api.monitor_status import Growth
from trainwarden.decisions.reporting import Event
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.power import PowerMark

LONGEST_BACK_OFF = 30 * 60

Topic = tuple[str, str]  # what is paused, such as "drain", "start" or "call"; and a node, or "" for all


@dataclass(frozen=True, slots=True)
class Look:
    """List what lives on the node, from the API server."""

    node: str
    ask_provider: bool = False  # also whether it could remove the node


@dataclass(frozen=True, slots=True)
class FindPods:
    """List the pods that have these labels, from the API server."""

    namespace: str  # empty for all
    labels: str


@dataclass(frozen=True, slots=True)
class RecordData:
    """Note on their nodes what these pods may have written there."""

    pods: tuple[Pod, ...]


@dataclass(frozen=True, slots=True)
class SetMark:
    """Record a mark, cordoning with the first; or with None, remove it and uncordon."""

    node: Node  # as the plan saw it: nothing is written if it has changed
    mark: PowerMark | None
    annotations: Mapping[str, str] = field(default_factory=dict)  # more, to be written along with it


@dataclass(frozen=True, slots=True)
class Evict:
    node: str
    pods: tuple[Pod, ...]


@dataclass(frozen=True, slots=True)
class CallProvider:
    """Ask the provider for what the node's mark records: removal, or power."""

    node: Node
    mark: PowerMark


@dataclass(frozen=True, slots=True)
class SetGrowth:
    growth: Growth | None


@dataclass(frozen=True, slots=True)
class Grow:
    """Ask the provider for the growth that the status records."""

    growth: Growth


@dataclass(frozen=True, slots=True)
class WithdrawOrder:
    """Have the provider take back an order that the cloud could not fill, and that nobody waits for."""


@dataclass(frozen=True, slots=True)
class Pause:
    """Leave a topic alone for a while. Pauses live in memory: losing one only brings a retry forward."""

    topic: Topic
    since: float
    seconds: float
    message: str = ""
    trouble: str = ""  # if set, the monitor is not Ready meanwhile, for this reason

    @property
    def until(self) -> float:
        return self.since + self.seconds

    def matters(self, now: float) -> bool:
        """For a while after its end, a pause makes the next one longer."""
        return now < self.until + LONGEST_BACK_OFF


@dataclass(frozen=True, slots=True)
class EmitEvent:
    notice: Event
    node: Node | None = None  # gets the Event too


Step = (
    Look
    | FindPods
    | RecordData
    | SetMark
    | Evict
    | CallProvider
    | SetGrowth
    | Grow
    | WithdrawOrder
    | Pause
    | EmitEvent
)
