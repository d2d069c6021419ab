"""Whether the operator may list its own kinds, and in which of the namespaces that it is to serve."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

from trainwarden.api.names import GPU_MONITORS, TRAINING_JOBS, Kind
from trainwarden.clients.kube import ApiError, Kube, path_of

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5


class CannotStart(Exception):
    pass


class AccessRegained(Exception):
    """Watches are set up once, so serving another namespace takes a new process."""


async def closed_namespaces(kube: Kube, wanted: Sequence[str]) -> list[str]:
    """A deleted namespace takes our Role with it, and that must not stop the work in the others."""
    if refusal := await _refusal(kube, GPU_MONITORS):
        raise CannotStart(refusal)
    places = wanted or [""]
    refusals = {place: why for place in places if (why := await _refusal(kube, TRAINING_JOBS, place))}
    if len(refusals) == len(places):
        raise CannotStart(refusals[places[0]])
    for place, why in refusals.items():
        log.warning("namespace %s is not served until it exists and has the chart's Role: %s", place, why)
    return list(refusals)


async def await_access(kube: Kube, closed: Sequence[str]) -> None:
    """Raises AccessRegained."""
    while closed:
        await asyncio.sleep(_RETRY_SECONDS)
        for namespace in closed:
            with contextlib.suppress(CannotStart):
                if not await _refusal(kube, TRAINING_JOBS, namespace):
                    raise AccessRegained(f"ending, to start again and serve namespace {namespace} too")


async def _refusal(kube: Kube, kind: Kind, namespace: str = "") -> str:
    """Empty if it has the right. Any other failure raises CannotStart."""
    try:
        await kube.request("GET", path_of(kind, namespace), query={"limit": "1"})
    except ApiError as error:
        if error.status == 404:
            raise CannotStart(
                f"the {kind.name} CRD is not installed; run `kubectl apply -f crds/`"
            ) from error
        if error.status != 403:
            raise CannotStart(f"cannot list {kind.plural}: {error}") from error
        return f"cannot list {kind.plural}: {error}"
    return ""
