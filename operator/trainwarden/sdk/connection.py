"""A connection to the cluster with the user's credentials, and the requests about one job."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from kubernetes.aio.config import ConfigException

from trainwarden.api import names
from trainwarden.api.base import Json
from trainwarden.api.meta import Meta
from trainwarden.api.trainingjob import TrainingJob, parse_training_job
from trainwarden.clients import kubeconfig
from trainwarden.clients.kube import ApiError, Kube, path_of
from trainwarden.model.cluster import Pod
from trainwarden.protocol.layout import TRAINER
from trainwarden.sdk.errors import ClusterError, JobNotFound, TrainwardenError

_DENIED = re.compile(r'cannot (\w+) resource "(.+?)" in API group ".*?"(?: in the namespace "(.+?)")?')


@dataclass(frozen=True, slots=True)
class WorkerPod:
    index: int
    pod: Pod

    def is_running(self, container: str = TRAINER) -> bool:
        return any(each.name == container and each.running for each in self.pod.containers)


@dataclass
class Connection:
    kube: Kube
    namespace: str

    async def job(self, name: str) -> TrainingJob:
        return parse_training_job(await self.kube.request("GET", self._path(name)))

    async def jobs(self, namespace: str, selector: str = "") -> list[TrainingJob]:
        bodies = self.kube.list(names.TRAINING_JOBS, namespace, labels=selector)
        return [parse_training_job(body) async for body in bodies]

    async def workers(self, job: TrainingJob, only: tuple[int, ...] = ()) -> list[WorkerPod]:
        """The newest pod of each worker, or of those in `only`."""
        count = job.status.placement.workers if job.status.placement else job.spec and job.spec.workers
        if count and only and max(only) >= count:
            raise TrainwardenError(f"{job.meta.name} has no worker {max(only)}; its last is {count - 1}")
        bodies = self.kube.list(names.PODS, job.meta.namespace, labels=f"{names.UID_LABEL}={job.meta.uid}")
        pods = sorted([Pod.from_body(body) async for body in bodies], key=lambda pod: pod.meta.created)
        current_job = job.status.placement.job_name if job.status.placement else None
        newest = {
            int(pod.meta.labels[names.INDEX_LABEL]): pod
            for pod in pods
            if pod.meta.labels.get(names.INDEX_LABEL, "").isdecimal()
            and current_job in (None, pod.meta.labels.get(names.JOB_NAME_LABEL))
        }
        return [WorkerPod(index, newest[index]) for index in sorted(newest) if not only or index in only]

    async def annotate(self, meta: Meta, annotations: Json, kind: names.Kind = names.PODS) -> None:
        await self.kube.patch(kind, meta.key, {"metadata": {"uid": meta.uid, "annotations": annotations}})

    async def request(self, job: TrainingJob, annotation: str) -> None:
        """Gives the annotation a new value, on which the operator acts once."""
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        await self.annotate(job.meta, {annotation: now}, names.TRAINING_JOBS)

    async def set_suspend(self, job: Meta, suspend: bool) -> TrainingJob:
        patch = {"metadata": {"uid": job.uid}, "spec": {"suspend": suspend}}
        return parse_training_job(await self.kube.patch(names.TRAINING_JOBS, job.key, patch))

    def _path(self, name: str) -> str:
        if name.strip(".") == "":  # the path would be another object's
            raise JobNotFound(f"{name!r} is not the name of a TrainingJob")
        return path_of(names.TRAINING_JOBS, self.namespace, name)


def describe_error(error: ApiError) -> str:
    # The 404 for a missing object names it. That for a missing kind is plain text.
    if error.status == 404 and not error.body.get("details", {}).get("name"):
        return "the CRD is missing. Is trainwarden installed? Try `kubectl trainwarden doctor`"
    if error.status == 403 and (denied := _DENIED.search(str(error))):
        verb, resource, namespace = denied.groups()
        return f"you may not {verb} {resource} " + (
            f"in namespace {namespace}" if namespace else "cluster-wide"
        )
    return str(error)


def resolve_context(context: str | None) -> tuple[str | None, str]:
    try:
        return kubeconfig.resolve(context)
    except kubeconfig.KubeconfigError as error:
        raise ClusterError(str(error)) from None


@asynccontextmanager
async def connect(context: str | None) -> AsyncIterator[Kube]:
    """For a context that has been resolved. Within it, an ApiError becomes one of the client's errors."""
    try:
        async with await Kube.connect(context) as kube:
            yield kube
    except ApiError as error:
        is_job = (
            error.status == 404 and error.body.get("details", {}).get("kind") == names.TRAINING_JOBS.plural
        )
        raise (JobNotFound if is_job else ClusterError)(describe_error(error)) from None
    except ConfigException as error:
        raise ClusterError(f"cannot use the kubeconfig: {error}") from None
