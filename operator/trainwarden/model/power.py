"""The annotation that a GPUMonitor keeps on a node from its cordon until it is back in service."""

from enum import StrEnum
from functools import lru_cache
from typing import Annotated

from pydantic import Field, ValidationError

from trainwarden.api.base import Model, Time
from trainwarden.api.names import POWER_ANNOTATION
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import UNANSWERED


class Stage(StrEnum):
    DRAINING = "Draining"  # cordoned; the provider has been asked for nothing
    STOPPING = "Stopping"  # the provider may have been asked to remove it
    OFF = "Off"  # seen to be down
    STARTING = "Starting"  # the provider may have been asked to power it on


class PowerState(Model):
    """The value of POWER_ANNOTATION, as JSON. It is stored data: add fields with defaults, change none."""

    monitor: str  # empty once its monitor is gone and an Event has said so
    stage: Stage
    since: Time
    request_id: Annotated[str, Field(alias="requestID")] = ""
    handle: str = ""
    answered: bool = False  # the request needs no repeating
    went_down: bool = False  # so Ready now means that it has come back, not that it has yet to go
    start_failed: bool = False  # at least once since it was turned off
    stop_asked: Time = 0  # the last time that the provider may have been asked to remove it
    gpus: dict[str, float] = Field(default={})  # a node that is down may advertise none
    gpu_memory: dict[str, float] = Field(default={})  # of one of those, where a DRA driver has said it
    note: str = ""  # for whoever finds the node once the operator is gone

    @property
    def under_way(self) -> bool:
        """The provider has taken the request up, so it cannot be called off."""
        return self.handle not in ("", UNANSWERED)

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_defaults=True)


def power_state_of(node: Node) -> PowerState | None:
    """None also if it cannot be read. `Node.is_scaled_down` still holds then, and the node is left alone."""
    text = node.meta.annotations.get(POWER_ANNOTATION)
    return _decode(text) if text else None


@lru_cache(maxsize=4096)
def _decode(text: str) -> PowerState | None:
    try:
        return PowerState.model_validate_json(text)
    except ValidationError:
        return None


def undo_hint(node: str) -> str:
    return (
        f"To bring it back by hand, power it on if it is off and run: kubectl uncordon {node} && "
        f"kubectl annotate node {node} {POWER_ANNOTATION}-"
    )
