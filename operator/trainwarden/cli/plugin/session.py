"""A command's connection to the cluster, as the user, and the list of what that user could not read."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import click
from kubernetes.aio.config import ConfigException

from trainwarden.api.base import Json, printable
from trainwarden.api.meta import Meta
from trainwarden.api.names import INDEX_LABEL, JOB_NAME_LABEL, PODS, TRAINING_JOBS, UID_LABEL
from trainwarden.api.trainingjob import TrainingJob, parse_training_job
from trainwarden.cli import kubeconfig
from trainwarden.clients.kube import ApiError, Kube, path_of
from trainwarden.model.cluster import Pod
from trainwarden.protocol.layout import TRAINER

_DENIED = re.compile(r'cannot (\w+) resource "(.+?)" in API group ".*?"(?: in the namespace "(.+?)")?')


@dataclass(frozen=True, slots=True)
class WorkerPod:
    index: int
    pod: Pod

    def runs(self, container: str = TRAINER) -> bool:
        return any(each.name == container and each.running for each in self.pod.containers)


@dataclass
class Session:
    kube: Kube
    namespace: str
    unread: list[str] = field(default_factory=list)

    @contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """For what a command can do without: a failure is noted, and the command goes on."""
        try:
            yield
        except ApiError as error:
            self.unread.append(printable(f"{what}: {reason_of(error)}", 400))

    async def job(self, name: str) -> TrainingJob:
        body = await self.kube.request("GET", path_of(TRAINING_JOBS, self.namespace, name))
        return parse_training_job(body)

    async def jobs(self, namespace: str) -> list[TrainingJob]:
        return [parse_training_job(body) async for body in self.kube.list(TRAINING_JOBS, namespace)]

    async def workers(self, job: TrainingJob, only: tuple[int, ...] = ()) -> list[WorkerPod]:
        """The newest pod of each worker, or of those asked for."""
        count = job.status.placement.workers if job.status.placement else job.spec and job.spec.workers
        if count and only and max(only) >= count:
            raise click.ClickException(f"{job.meta.name} has no worker {max(only)}; its last is {count - 1}")
        bodies = self.kube.list(PODS, job.meta.namespace, labels=f"{UID_LABEL}={job.meta.uid}")
        pods = sorted([Pod.from_body(body) async for body in bodies], key=lambda pod: pod.meta.created)
        present = job.status.placement.job_name if job.status.placement else None
        newest = {
            int(pod.meta.labels[INDEX_LABEL]): pod
            for pod in pods
            if pod.meta.labels.get(INDEX_LABEL, "").isdecimal()
            and present in (None, pod.meta.labels.get(JOB_NAME_LABEL))
        }
        return [WorkerPod(index, newest[index]) for index in sorted(newest) if not only or index in only]

    async def ask_pod(self, pod: Meta, port: int, path: str, limit: int, timeout: float = 5) -> bytes:
        """A GET by way of the API server, so that it works from outside the cluster and RBAC guards it."""
        url = f"{path_of(PODS, *pod.key)}:{port}/proxy{path}"
        reply = bytearray()
        try:
            async with asyncio.timeout(timeout):
                async for piece in self.kube.stream(url, {}):
                    reply += piece
                    if len(reply) > limit:
                        raise ApiError(0, f"it sent more than {limit} bytes")
        except TimeoutError:
            raise ApiError(0, f"it did not answer in {timeout:g}s") from None
        except ApiError as error:
            # The status and body may be the pod's own, and say nothing of the cluster.
            raise ApiError(403 if error.status == 403 else 0, str(error)[:400]) from None
        return bytes(reply)

    async def annotate(self, meta: Meta, annotations: Json, *, job: bool = False) -> None:
        patch = {"metadata": {"uid": meta.uid, "annotations": annotations}}
        await self.kube.patch(TRAINING_JOBS if job else PODS, meta.key, patch)


def reason_of(error: ApiError) -> str:
    # The server answers for a kind that it does not have in plain text, and for an object in JSON.
    if error.status == 404 and not error.body.get("details", {}).get("name"):
        return "the cluster lacks this kind. Is trainwarden installed? Try `kubectl trainwarden doctor`"
    if error.status == 403 and (denied := _DENIED.search(str(error))):
        verb, resource, namespace = denied.groups()
        return f"you may not {verb} {resource} " + (
            f"in namespace {namespace}" if namespace else "cluster-wide"
        )
    return str(error)


def run(command: Callable[[Session], Awaitable[None]], context: str | None, namespace: str | None) -> None:
    """Turns what can go wrong with a cluster into one line and exit code 1."""
    context, usual_namespace = kubeconfig.resolve(context)
    logging.basicConfig(format="%(message)s", level=logging.ERROR)

    async def connected() -> None:
        kube = await Kube.connect(context)
        try:
            await command(Session(kube, namespace or usual_namespace))
        finally:
            await kube.close()

    try:
        asyncio.run(connected())
    except ApiError as error:
        raise click.ClickException(printable(reason_of(error))) from None
    except ConfigException as error:
        raise click.ClickException(f"cannot use the kubeconfig: {printable(str(error))}") from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(130) from None
