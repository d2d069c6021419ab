"""A command's connection to the cluster, with the user's credentials."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

import click
from kubernetes.aio.config import ConfigException

from trainwarden.api import names
from trainwarden.api.base import Json, printable
from trainwarden.api.gpumonitor import GPUMonitor, parse_monitor
from trainwarden.api.meta import Meta
from trainwarden.api.trainingjob import TrainingJob, parse_training_job
from trainwarden.cli import kubeconfig
from trainwarden.clients.kube import ApiError, Kube, path_of
from trainwarden.model.cluster import Node, Pod
from trainwarden.protocol.layout import TRAINER

_DENIED = re.compile(r'cannot (\w+) resource "(.+?)" in API group ".*?"(?: in the namespace "(.+?)")?')


@dataclass(frozen=True, slots=True)
class WorkerPod:
    index: int
    pod: Pod

    def is_running(self, container: str = TRAINER) -> bool:
        return any(each.name == container and each.running for each in self.pod.containers)


@dataclass
class Session:
    kube: Kube
    namespace: str
    unread: list[str] = field(default_factory=list)  # what could not be read, and why

    @contextmanager
    def best_effort(self, what: str) -> Iterator[None]:
        """Adds an ApiError to `unread`, instead of failing the command."""
        try:
            yield
        except ApiError as error:
            self.unread.append(printable(f"{what}: {describe_error(error)}", 400))

    async def job(self, name: str) -> TrainingJob:
        body = await self.kube.request("GET", path_of(names.TRAINING_JOBS, self.namespace, name))
        return parse_training_job(body)

    async def jobs(self, namespace: str) -> list[TrainingJob]:
        return [parse_training_job(body) async for body in self.kube.list(names.TRAINING_JOBS, namespace)]

    async def nodes(self) -> list[Node]:
        return [Node.from_body(body) async for body in self.kube.list(names.NODES)]

    async def monitors(self) -> list[GPUMonitor]:
        return [parse_monitor(body) async for body in self.kube.list(names.GPU_MONITORS)]

    async def workers(self, job: TrainingJob, only: tuple[int, ...] = ()) -> list[WorkerPod]:
        """The newest pod of each worker, or of those in `only`."""
        count = job.status.placement.workers if job.status.placement else job.spec and job.spec.workers
        if count and only and max(only) >= count:
            raise click.ClickException(f"{job.meta.name} has no worker {max(only)}; its last is {count - 1}")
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

    async def proxy_get(self, pod: Meta, port: int, path: str, limit: int, timeout: float = 5) -> bytes:
        """A GET through the API server's proxy, which works from outside the cluster and obeys RBAC."""
        url = f"{path_of(names.PODS, *pod.key)}:{port}/proxy{path}"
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
            # The status and body may come from the pod, so a 404 must not be read as a missing CRD.
            raise ApiError(403 if error.status == 403 else 0, str(error)[:400]) from None
        return bytes(reply)

    async def annotate(self, meta: Meta, annotations: Json, kind: names.Kind = names.PODS) -> None:
        await self.kube.patch(kind, meta.key, {"metadata": {"uid": meta.uid, "annotations": annotations}})

    async def request(self, job: TrainingJob, annotation: str) -> None:
        """Gives the annotation a new value, on which the operator acts once."""
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        await self.annotate(job.meta, {annotation: now}, names.TRAINING_JOBS)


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


def run(command: Callable[[Session], Awaitable[None]], context: str | None, namespace: str | None) -> None:
    """Connects and runs the command. A cluster error becomes one line and exit code 1."""
    context, default_namespace = kubeconfig.resolve(context)
    logging.basicConfig(format="%(message)s", level=logging.ERROR)

    async def connected() -> None:
        kube = await Kube.connect(context)
        try:
            await command(Session(kube, namespace or default_namespace))
        finally:
            await kube.close()

    try:
        asyncio.run(connected())
    except ApiError as error:
        raise click.ClickException(printable(describe_error(error))) from None
    except ConfigException as error:
        raise click.ClickException(f"cannot use the kubeconfig: {printable(str(error))}") from None
    except KeyboardInterrupt:
        raise click.exceptions.Exit(130) from None
