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


async def forbidden_namespaces(kube: Kube, wanted: Sequence[str]) -> list[str]:
    """A deleted namespace takes our Role with it, and that must not stop the work in the others."""
    if denial := await _denial(kube, GPU_MONITORS):
        raise CannotStart(denial)
    namespaces = wanted or [""]
    denials = {each: why for each in namespaces if (why := await _denial(kube, TRAINING_JOBS, each))}
    if len(denials) == len(namespaces):
        raise CannotStart(denials[namespaces[0]])
    for namespace, why in denials.items():
        log.warning("namespace %s is not served until it exists and has the chart's Role: %s", namespace, why)
    return list(denials)


async def wait_for_access(kube: Kube, forbidden: Sequence[str]) -> None:
    """Raises AccessRegained."""
    while forbidden:
        await asyncio.sleep(_RETRY_SECONDS)
        for namespace in forbidden:
            with contextlib.suppress(CannotStart):
                if not await _denial(kube, TRAINING_JOBS, namespace):
                    raise AccessRegained(f"ending, to start again and serve namespace {namespace} too")


async def _denial(kube: Kube, kind: Kind, namespace: str = "") -> str:
    """Why the list is forbidden, or empty if it is allowed. Any other failure raises CannotStart."""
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
