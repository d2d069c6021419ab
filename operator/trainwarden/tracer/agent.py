"""Watches the workers on one node, and answers each new request for a trace with Events."""

import asyncio
import logging
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trainwarden.api.base import format_time
from trainwarden.api.meta import Meta, MetadataOnly
from trainwarden.api.names import EVENTS, PODS, UID_LABEL
from trainwarden.clients.kube import ApiError, Kube
from trainwarden.protocol import traces
from trainwarden.protocol.traces import TraceRequest
from trainwarden.runtime.informer import Informer
from trainwarden.runtime.store import Store
from trainwarden.tracer.errors import CannotTrace

log = logging.getLogger(__name__)

MAX_TRACES = 8  # one for each GPU of a usual node
_MAX_REFUSALS = 32  # that are being sent
_POST_TRIES = 3
_EXIT_SECONDS = 5


@dataclass(frozen=True, slots=True)
class _Worker(MetadataOnly):
    @property
    def request(self) -> TraceRequest | None:
        return TraceRequest.parse(self.meta.annotations.get(traces.REQUEST_ANNOTATION, ""))


class RecorderProcess:
    """It counts as running until it has really ended, which a hung mount can put off even after SIGKILL."""

    def __init__(self) -> None:
        self._child: asyncio.subprocess.Process | None = None
        self.is_wanted = True

    @property
    def is_running(self) -> bool:
        return self.is_wanted or (self._child is not None and self._child.returncode is None)

    async def run(self, programs: Path, pod_uid: str = "", seconds: int = 0) -> str:
        """The packed recording. Without a pod, it only tries the kernel."""
        command = [sys.executable, "-m", "trainwarden.tracer.recorder", str(programs), pod_uid, str(seconds)]
        self._child = child = await asyncio.create_subprocess_exec(
            *command, stdout=asyncio.subprocess.PIPE, limit=2 * traces.MAX_PACKED_BYTES
        )
        assert child.stdout
        try:
            line = (
                await asyncio.wait_for(child.stdout.readline(), seconds + traces.GRACE_SECONDS - 10)
            ).decode()
        except TimeoutError:
            with suppress(ProcessLookupError):
                child.kill()
            raise CannotTrace("the recorder took too long") from None
        with suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), _EXIT_SECONDS)
        if line.startswith(CannotTrace.PREFIX):
            raise CannotTrace(line.removeprefix(CannotTrace.PREFIX).strip())
        if not line.endswith("\n"):
            raise CannotTrace("the recorder failed. An administrator can see why in the tracer's log")
        return line.strip()


class Agent:
    def __init__(self, kube: Kube, programs: Path, node: str, namespaces: Sequence[str]) -> None:
        self._kube, self._programs, self._node = kube, programs, node
        workers = Store(PODS, _Worker.from_body, labels=UID_LABEL, fields=f"spec.nodeName={node}")
        workers.subscribe(self._worker_changed)
        self._informers = [Informer(kube, workers, namespace) for namespace in namespaces or [""]]
        self._tasks = asyncio.TaskGroup()
        self._recorders: dict[str, RecorderProcess] = {}  # by pod UID
        self._refusals = 0

    async def run(self, on_ready: Callable[[], object]) -> None:
        """On a kernel that cannot trace it never gets ready, but stays to tell that to whoever asks."""
        async with self._tasks:
            for informer in self._informers:
                self._tasks.create_task(informer.run())
            try:
                await RecorderProcess().run(self._programs)
            except CannotTrace as error:
                log.error("%s%s", traces.CANNOT_TRACE, error)
                return
            for informer in self._informers:
                await informer.synced.wait()
            on_ready()
            log.info("Ready to trace on %s", self._node)

    def _worker_changed(self, old: _Worker | None, new: _Worker | None) -> None:
        """A request that a pod already has when it is first seen is old, or came from a job's template."""
        if not (old and new and old.meta.uid == new.meta.uid and new.request and new.request != old.request):
            return
        self._recorders = {uid: each for uid, each in self._recorders.items() if each.is_running}
        if not (refusal := self._refusal(new.meta, new.request)):
            self._recorders[new.meta.uid] = RecorderProcess()
            self._tasks.create_task(self._trace(new.meta, new.request))
        elif self._refusals < _MAX_REFUSALS:
            self._refusals += 1
            self._tasks.create_task(self._refuse(new.meta, new.request, refusal))

    def _refusal(self, pod: Meta, request: TraceRequest) -> str:
        if not 1 <= request.seconds <= traces.MAX_SECONDS:
            return f"a trace takes from 1 to {traces.MAX_SECONDS} seconds"
        if pod.uid in self._recorders:
            return "it is being traced already. Try again when that has ended"
        if len(self._recorders) >= MAX_TRACES:
            return f"its node is running {MAX_TRACES} traces already. Try again, or choose with --worker"
        return ""

    async def _refuse(self, pod: Meta, request: TraceRequest, why: str) -> None:
        await self._post(pod, request, traces.FAILED, why)
        self._refusals -= 1

    async def _trace(self, pod: Meta, request: TraceRequest) -> None:
        recorder, recording = self._recorders[pod.uid], ""
        try:
            # Not before it is on record.
            if not await self._post(pod, request, traces.STARTED, f"Tracing for {request.seconds}s"):
                return
            recording = await recorder.run(self._programs, pod.uid, request.seconds)
            reason, message = traces.FINISHED, "The trace has ended"
        except (CannotTrace, OSError) as error:
            reason, message = traces.FAILED, str(error)
        finally:
            recorder.is_wanted = False
        await self._post(pod, request, reason, message, recording)

    async def _post(
        self, pod: Meta, request: TraceRequest, reason: str, message: str, data: str = ""
    ) -> bool:
        log.info("%s/%s: %s: %s", pod.namespace, pod.name, reason, message)
        body = {
            "metadata": {
                "name": request.event_name(pod.uid, last=reason != traces.STARTED),
                "namespace": pod.namespace,
                "annotations": {traces.RECORDING_ANNOTATION: data} if data else {},
            },
            "involvedObject": {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "type": "Normal",  # the operator reads Warnings, and nothing that it does may depend on a trace
            "reason": reason,
            "message": message,
            "source": {"component": "trainwarden-tracer", "host": self._node},
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), format_time(time.time())),
        }
        for attempt in range(_POST_TRIES):
            await asyncio.sleep(attempt)
            try:
                await self._kube.create(EVENTS, body)
            except ApiError as error:
                if error.status == 409:  # the reply to an earlier try was lost, or the number is an old one
                    return attempt > 0
                log.warning("cannot post an Event in %s: %s", pod.namespace, error)
                if not error.retryable:
                    break
            else:
                return True
        return False
