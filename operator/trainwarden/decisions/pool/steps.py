"""The steps that a pool's plan is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from trainwarden.api.monitor_reasons import ActionReason, Failure
from trainwarden.api.monitor_status import Growth
from trainwarden.decisions.reporting import Event
from trainwarden.model.cluster import Node, Pod
from trainwarden.model.power import PowerState

LONGEST_BACK_OFF = 30 * 60

# What is paused, and for which node ("" for the whole pool). "call" is a request to evict or to the provider;
# "stuck", "dry-stop" and "dry-start" keep an Event from being repeated.
_Paused = Literal["drain", "start", "call", "cancel", "annotate", "stuck", "dry-stop", "dry-start"]
PauseKey = tuple[_Paused, str]


@dataclass(frozen=True, slots=True)
class ListNode:
    """List the node's pods and volumes, from the API server."""

    node: str
    ask_provider: bool = False  # also whether it could remove the node


@dataclass(frozen=True, slots=True)
class ListPods:
    """List the pods that have these labels, from the API server."""

    namespace: str  # empty for all
    labels: str


@dataclass(frozen=True, slots=True)
class AnnotateLocalData:
    """Annotate these pods' nodes with what the pods may have written there."""

    pods: tuple[Pod, ...]


@dataclass(frozen=True, slots=True)
class SetPower:
    """Write the node's power annotation, cordoning with the first; or with None, remove it and uncordon."""

    node: Node  # as the plan saw it: nothing is written if it has changed
    power: PowerState | None
    annotations: Mapping[str, str] = field(default_factory=dict)  # more, to be written along with it


@dataclass(frozen=True, slots=True)
class Evict:
    node: str
    pods: tuple[Pod, ...]


@dataclass(frozen=True, slots=True)
class CallProvider:
    """Ask the provider for what the node's annotation says: to remove it, or to power it on."""

    node: Node
    power: PowerState


@dataclass(frozen=True, slots=True)
class SetGrowth:
    growth: Growth | None


@dataclass(frozen=True, slots=True)
class Grow:
    """Ask the provider for the size in `status.growth`."""

    growth: Growth


@dataclass(frozen=True, slots=True)
class CancelGrowth:
    """Have the provider cancel a scale-up that has failed, and that the cloud would keep retrying."""


@dataclass(frozen=True, slots=True)
class Pause:
    """Wait before trying something again. Pauses live in memory: losing one only brings a retry forward."""

    key: PauseKey
    since: float
    seconds: float
    message: str = ""
    not_ready: Failure | None = None  # if set, the monitor is not Ready meanwhile, for this reason

    @property
    def until(self) -> float:
        return self.since + self.seconds

    def is_recent(self, now: float) -> bool:
        """For a while after its end, a pause makes the next one longer."""
        return now < self.until + LONGEST_BACK_OFF


@dataclass(frozen=True, slots=True)
class EmitEvent:
    reason: ActionReason | Failure
    message: str
    node: Node | None = None  # gets the Event too
    warning: bool = False

    @property
    def event(self) -> Event:
        return Event(self.reason, self.message, self.warning)


Step = (
    ListNode
    | ListPods
    | AnnotateLocalData
    | SetPower
    | Evict
    | CallProvider
    | SetGrowth
    | Grow
    | CancelGrowth
    | Pause
    | EmitEvent
)
