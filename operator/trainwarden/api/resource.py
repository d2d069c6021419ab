"""A custom resource as it is cached."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import ValidationError

from trainwarden.api.base import Json, Model
from trainwarden.api.cluster import Meta
from trainwarden.api.dropped_fields import describe_dropped
from trainwarden.api.schema import root_schema

Spec = TypeVar("Spec", bound=Model)
Status = TypeVar("Status", bound=Model)


@dataclass(frozen=True, slots=True)
class Resource(Generic[Spec, Status]):
    meta: Meta
    spec: Spec | None  # None if it cannot be read, as `problem` explains
    status: Status
    problem: str = ""


def parse_resource(
    body: Json, spec: type[Spec], status: type[Status], definition: Json
) -> Resource[Spec, Status]:
    """A spec that got past the API server but not past us is reported on its object, not raised."""
    meta, stored = Meta.from_body(body), status.model_validate(body.get("status") or {})
    if dropped := describe_dropped(body, root_schema(definition)):
        return Resource(meta, None, stored, dropped)
    try:
        return Resource(meta, spec.model_validate(body.get("spec") or {}), stored)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, ('spec', *fault['loc'])))}: {fault['msg']}" for fault in error.errors()
        )
        return Resource(meta, None, stored, "; ".join(faults).replace("Value error, ", ""))
