"""Validates a spec before any running pod, or any place in the queue, depends on it."""

import hashlib
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from trainwarden.api.base import Json
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import Placement, Target
from trainwarden.api.names import JOBS
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.decisions.job.advisories import REVALIDATE_SECONDS
from trainwarden.decisions.job.snapshot import Worker
from trainwarden.decisions.placement.requests import Option
from trainwarden.manifests import children as manifests
from trainwarden.manifests.pod import JobInputs, PodSettings
from trainwarden.model import children
from trainwarden.runtime.pacing import Pacer

_PACER = Pacer()


@dataclass(frozen=True)
class ValidatedSpec:
    pod_digest: str
    options: tuple[Option, ...] = ()
    digest: str = ""
    error: str = ""
    expires: float = math.inf  # on the monotonic clock


async def validate(
    kube: Kube, job: TrainingJob, spec: TrainingJobSpec, settings: PodSettings
) -> ValidatedSpec:
    # Real Jobs are numbered from 1, so a dry run under this name never meets one.
    name = children.job_name(job.meta.name, 0)
    placement = job.status.placement
    is_edit = placement is not None and placement.shape != spec.pod_digest
    choices, template = range(len(spec.accelerators)), spec.template.spec if spec.template else {}
    try:
        bodies = []
        for choice in choices:
            async with _PACER.step():
                bodies.append(manifests.job(JobInputs(job.meta, spec, settings, Target(choice=choice), name)))
        # Without a template or an edit, the real creation soon tells the same.
        for body in bodies if is_edit or (spec.template and not placement) else []:
            if refusal := await _dry_run(kube, body):
                # An admission policy answers with the same codes, and may be changed.
                message = f"The API server refuses the pods of this spec: {refusal}"
                return ValidatedSpec(
                    spec.pod_digest, error=message, expires=time.monotonic() + REVALIDATE_SECONDS - 1
                )
        options = tuple(
            Option.from_pod(choice, spec.accelerators[choice], body["spec"]["template"], template)
            for choice, body in enumerate(bodies)
        )
    except ValueError as error:
        return ValidatedSpec(spec.pod_digest, error=f"No pod can be made from this spec: {error}")
    return ValidatedSpec(spec.pod_digest, options, _digest(options))


def as_admitted(
    known: ValidatedSpec, placement: Placement | None, workers: Sequence[Worker]
) -> ValidatedSpec:
    """Takes over what admission has added to a pod: default requests, sidecars, a RuntimeClass's nodes."""
    pod = next((worker.pod for worker in workers if worker.pod and not worker.pod.node), None)
    if not (pod and placement and known.options) or placement.queue or placement.shape != known.pod_digest:
        return known
    option, real = known.options[placement.target.choice], pod.stated_demand
    if placement.target.devices:  # an option states its GPUs as for a device plugin
        real = replace(real, requests={**real.requests, **option.demand.gpus})
    if (real.requests, real.node_selector) == (option.demand.requests, option.demand.node_selector):
        return known
    admitted = replace(option, demand=replace(real, node_terms=option.demand.node_terms))
    options = tuple(admitted if each is option else each for each in known.options)
    return replace(known, options=options, digest=_digest(options))


def _digest(options: tuple[Option, ...]) -> str:
    return hashlib.sha256(repr(options).encode()).hexdigest()[:16]


async def _dry_run(kube: Kube, body: Json) -> str:
    """Only a fault of the spec counts. A quota or a policy may change, and the real creation reports it."""
    try:
        await kube.create(JOBS, body, dry_run=True)
    except ApiError as error:
        if error.status in (400, 422):
            return str(error)
        if error.retryable and error.status != 409:
            raise
    return ""
