"""A GPUMonitor's status."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from trainwarden.api.base import Conditions, Model, Time

MAX_NODES_SHOWN = 50
MAX_ACTIONS = 20
MAX_FAULTS = 32
MAX_SHAPE_ENTRIES = 100
MAX_NOTE = 400

_Name = Annotated[str, Field(max_length=253)]
_Word = Annotated[str, Field(max_length=63)]
_Note = Annotated[str, Field(max_length=MAX_NOTE)]


class NodeState(StrEnum):
    BUSY = "Busy"
    IDLE = "Idle"
    UNKNOWN = "Unknown"
    DRAINING = "Draining"
    OFF = "Off"
    STARTING = "Starting"


class GpuCounts(Model):
    """The GPUs of the nodes that are on. A slice or partition counts as one."""

    total: int = 0
    """All of them."""
    allocated: int = 0
    """Those that pods hold."""
    busy: int = 0
    """Those that were used within the idle window."""
    idle: int = 0
    """Those that were not, whether or not a pod holds them."""
    unknown: int = 0
    """Those without enough readings to tell."""


class NodeReport(Model):
    """One node."""

    name: _Name
    """Its name."""
    state: Annotated[str, Field(max_length=32)]
    """Busy, Idle, Unknown, Draining, Off or Starting."""
    since: Time
    """When it entered that state."""
    reason: _Note = ""
    """Why it is in that state, and what keeps an idle node on."""


class Action(Model):
    """Something that was done, or in a dry run would have been."""

    time: Time
    """When."""
    action: _Word
    """What, in one CamelCase word: the reason of its Event."""
    message: _Note
    """What and why, and how to undo it."""


class Fault(Model):
    """A hardware fault. TrainingJobs avoid its node while it is listed."""

    node: _Name
    """The node's name."""
    gpu: Annotated[str, Field(max_length=128)]
    """The GPU, as its exporter identifies it."""
    metric: Annotated[str, Field(max_length=128)]
    """The metric that showed it."""
    message: _Note
    """What happened."""
    time: Time
    """When it was first seen."""


class Growth(Model):
    """A request for more machines that the cloud has not completed yet."""

    request_id: Annotated[str, Field(alias="requestID", max_length=64)]
    """Repeated with every attempt."""
    size: int
    """The size that the pool is to have."""
    handle: Annotated[str, Field(max_length=512)] = ""
    """The cloud's operation."""
    since: Time
    """When it was requested."""


class NodeShape(Model):
    """What the pool's nodes were last seen to offer, so that it can grow from zero."""

    labels: Annotated[dict[str, _Word], Field(max_length=MAX_SHAPE_ENTRIES)] = Field(default={})
    """The labels that they share."""
    taints: Annotated[list[Annotated[str, Field(max_length=400)]], Field(max_length=MAX_SHAPE_ENTRIES)] = (
        Field(default=[])
    )
    """Their taints, as key=value:effect."""
    allocatable: Annotated[dict[str, float], Field(max_length=MAX_SHAPE_ENTRIES)] = Field(default={})
    """Their resources. GPUs that a DRA driver offers are named `resource@product`."""
    gpu_memory: Annotated[dict[str, float], Field(max_length=MAX_SHAPE_ENTRIES)] = Field(default={})
    """The bytes of one such GPU."""


class GPUMonitorStatus(Model):
    """What the monitor has seen and done."""

    observed_generation: int = -1
    """The generation of the spec that this describes."""
    conditions: Conditions = Field(default=[])
    """Ready and MetricsAvailable."""
    exporters: Annotated[list[_Word], Field(max_length=16)] = Field(default=[])
    """The exporters that were recognised."""
    missing_metrics: Annotated[list[_Word], Field(max_length=32)] = Field(default=[])
    """Metrics that those exporters can give, and that Prometheus lacks. `doctor` says what each is for."""
    gpus: GpuCounts = GpuCounts()
    """The GPUs of the nodes that are on."""
    idle_gpu_hours: Annotated[float, Field(alias="idleGPUHours")] = 0
    """Hours that GPUs were on and Idle, in all. Updated along with other changes, or else hourly."""
    nodes: Annotated[list[NodeReport], Field(max_length=MAX_NODES_SHOWN)] = Field(default=[])
    """Up to 50 nodes: first those that are changing, then Unknown, Idle, Off and Busy ones."""
    faults: Annotated[list[Fault], Field(max_length=MAX_FAULTS)] = Field(default=[])
    """The nodes that TrainingJobs avoid, and why."""
    actions: Annotated[list[Action], Field(max_length=MAX_ACTIONS)] = Field(default=[])
    """The last 20 actions, oldest first."""
    growth: Growth | None = None
    """A request for more machines that the cloud has not completed yet."""
    node_shape: NodeShape | None = None
    """What the pool's nodes were last seen to offer."""
