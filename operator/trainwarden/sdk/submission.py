"""Prepares the objects of a submission, and creates them: all or none."""

import hashlib
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from trainwarden.api.base import Json
from trainwarden.api.meta import Meta
from trainwarden.api.names import SECRETS, TRAINING_JOBS
from trainwarden.api.trainingjob import TrainingJob, parse_training_job
from trainwarden.clients.fan_out import for_each
from trainwarden.clients.kube import ApiError
from trainwarden.sdk import manifests
from trainwarden.sdk.code import Code, pack
from trainwarden.sdk.connection import Connection
from trainwarden.sdk.errors import InvalidJob
from trainwarden.sdk.settings import Options, settings_from

_AT_ONCE = 8


@dataclass(frozen=True)
class Submission:
    name: str  # of the job, or of the sweep
    jobs: Sequence[Json]
    secrets: Sequence[Json]
    code: Code | None


def prepare(
    command: Sequence[str], sweep: manifests.Sweep, options: Options, *, repeatable: bool = False
) -> Submission:
    """It needs no cluster. If `repeatable`, no name is random, so the same input gives the same objects."""
    if isinstance(command, str):
        raise InvalidJob('the command must be a list, such as ["python", "train.py"]')
    command, settings = list(map(str, command)), settings_from(options)
    name = settings.name or manifests.default_name(command) + (
        "" if repeatable else f"-{secrets.token_hex(3)}"
    )
    combinations = manifests.combinations_of(sweep) if sweep else []
    jobs = manifests.training_jobs(name, command, settings, combinations, [])
    if not settings.code:
        return Submission(name, jobs, [], None)
    code = pack(settings.code, settings.include, settings.exclude)
    # A deleted job's Secrets stay for a moment, and one of the same name must not take them for its own.
    mark = hashlib.sha256(code.archive).hexdigest()[:8] if repeatable else secrets.token_hex(4)
    parts = manifests.secrets_with(code.archive, f"{name}-code-{mark}")
    names = [each["metadata"]["name"] for each in parts]
    jobs = manifests.training_jobs(name, command, settings, combinations, names)
    return Submission(name, jobs, parts, code)


async def create(cluster: Connection, submission: Submission) -> list[TrainingJob]:
    """The jobs stay suspended until all exist, and own their code. So whenever this breaks off, no job runs
    without its code and no code is left without a job."""
    kube, created = cluster.kube, list[Meta]()

    async def create_job(body: Json, *, dry_run: bool = False) -> TrainingJob:
        body = body | {"metadata": body["metadata"] | {"namespace": cluster.namespace}}
        try:
            return parse_training_job(await kube.create(TRAINING_JOBS, body, dry_run=dry_run))
        except ApiError as error:
            if error.status == 409:
                raise InvalidJob(f"{error}. Choose another name, or delete that job") from None
            raise InvalidJob(str(error)) if error.status in (400, 422) else error from None

    async def create_suspended(body: Json) -> None:
        created.append((await create_job(body | {"spec": body["spec"] | {"suspend": True}})).meta)

    async def create_secret(body: Json) -> None:
        kind = {"apiVersion": TRAINING_JOBS.api_version, "kind": TRAINING_JOBS.name}
        owners = [kind | {"name": each.name, "uid": each.uid} for each in created]
        metadata = body["metadata"] | {"namespace": cluster.namespace, "ownerReferences": owners}
        await kube.create(SECRETS, body | {"metadata": metadata})

    if len(submission.jobs) == 1 and not submission.secrets:
        return [await create_job(submission.jobs[0])]
    await for_each(submission.jobs[1:], lambda body: create_job(body, dry_run=True), _AT_ONCE)
    try:
        for body in submission.jobs:  # in order, which is their order in the queue
            await create_suspended(body)
        await for_each(submission.secrets, create_secret, _AT_ONCE)
        suspend = submission.jobs[0]["spec"].get("suspend", False)
        return [await cluster.set_suspend(each, suspend) for each in created]
    except BaseException:
        with suppress(ApiError):
            await for_each(created, lambda job: kube.delete(TRAINING_JOBS, job.key, job.uid), _AT_ONCE)
        raise
