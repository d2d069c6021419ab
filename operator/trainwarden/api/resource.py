"""A custom resource as it is cached."""

from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from pydantic import ValidationError

from trainwarden.api.base import Json, Model
from trainwarden.api.dropped_fields import describe_dropped, last_applied
from trainwarden.api.meta import Meta
from trainwarden.api.schema import root_schema

Spec = TypeVar("Spec", bound=Model)
Status = TypeVar("Status", bound=Model)


@dataclass(frozen=True, slots=True)
class Resource(Generic[Spec, Status]):
    meta: Meta
    spec: Spec | None  # None if it cannot be read, as `problem` explains
    status: Status
    problem: str = ""
    spec_hash: int = field(default=0, compare=False)  # changes whenever `spec` or `problem` may


def is_edit(old: Resource[Spec, Status] | None, new: Resource[Spec, Status] | None) -> bool:
    """Creation and deletion count, but a status write does not."""
    return not old or not new or (old.meta, old.problem) != (new.meta, new.problem)


def parse_resource(
    body: Json,
    spec: type[Spec],
    status: type[Status],
    definition: Json,
    cached: Resource[Spec, Status] | None = None,
) -> Resource[Spec, Status]:
    """Most changes are our own status writes, after which the `cached` spec still holds."""
    meta = Meta.from_body(body)
    spec_hash = hash((meta.uid, meta.generation, last_applied(body)))
    stored = status.model_validate(body.get("status") or {})
    if cached and cached.spec_hash == spec_hash:
        return replace(cached, meta=meta, status=stored)
    parsed, problem = _read(body, spec, definition)
    return Resource(meta, parsed, stored, problem, spec_hash)


def _read(body: Json, spec: type[Spec], definition: Json) -> tuple[Spec | None, str]:
    """A spec that got past the API server but not past us is reported on its object, not raised."""
    if dropped := describe_dropped(body, root_schema(definition)):
        return None, dropped
    try:
        return spec.model_validate(body.get("spec") or {}), ""
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, ('spec', *each['loc'])))}: {each['msg']}" for each in error.errors())
        return None, "; ".join(problems).replace("Value error, ", "")
