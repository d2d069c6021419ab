"""Validates a spec before any running pod, or any place in the queue, depends on it."""

import hashlib
import math
import time
from dataclasses import dataclass

from trainwarden.api.base import Json
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import Target
from trainwarden.api.names import JOBS
from trainwarden.api.trainingjob import TrainingJob
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.decisions.job.advisories import REVALIDATE_SECONDS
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
            Option.from_pod_spec(
                choice, spec.accelerators[choice], body["spec"]["template"]["spec"], template
            )
            for choice, body in enumerate(bodies)
        )
    except ValueError as error:
        return ValidatedSpec(spec.pod_digest, error=f"No pod can be made from this spec: {error}")
    return ValidatedSpec(spec.pod_digest, options, hashlib.sha256(repr(options).encode()).hexdigest()[:16])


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
