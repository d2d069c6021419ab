"""The kopf handlers. An event only updates a store; the controllers reconcile from their work queues."""

import asyncio
import logging
from typing import Any, cast

import kopf

from trainwarden.api.names import GPU_MONITORS, GROUP, TRAINING_JOBS, VERSION
from trainwarden.controllers.operator import Operator
from trainwarden.runtime import informer


@kopf.on.startup()
async def start(settings: kopf.OperatorSettings, memo: kopf.Memo, **_: Any) -> None:
    settings.peering.standalone = True  # a Lease elects the leader
    settings.scanning.disabled = True  # it would need the right to list CRDs and namespaces
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.persistence.finalizer = ""  # or kopf would remove its own from an object that was given it
    settings.queueing.idle_timeout = 0.1  # until then, each object's worker holds its last body
    settings.watching.chunk_size = informer.PAGE_SIZE
    settings.watching.server_timeout = informer.WATCH_SECONDS
    settings.watching.client_timeout = informer.WATCH_TIMEOUT
    settings.networking.connect_timeout = informer.CONNECT_TIMEOUT
    _operator(memo).start()


@kopf.on.cleanup()
async def stop(memo: kopf.Memo, **_: Any) -> None:
    await _operator(memo).stop()
    # What is left is kopf's own shutdown, which logs harmless errors: if API discovery is still running it
    # closes the session under it, and if an event is arriving it leaves asyncio that watch's generators.
    logging.getLogger("kopf").setLevel(logging.CRITICAL)
    asyncio.get_running_loop().set_exception_handler(
        lambda loop, error: "asyncgen" in error or loop.default_exception_handler(error)
    )


@kopf.on.login()
async def log_in(memo: kopf.Memo, **_: Any) -> kopf.AiohttpSession:
    operator = _operator(memo)
    return kopf.AiohttpSession(server=operator.server, aiohttp_session=operator.kopf_watches.session())


@kopf.on.event(GROUP, VERSION, TRAINING_JOBS.plural)
async def training_job_event(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    _operator(memo).kopf_watches.handle(TRAINING_JOBS, event)


@kopf.on.event(GROUP, VERSION, GPU_MONITORS.plural)
async def gpu_monitor_event(event: kopf.RawEvent, memo: kopf.Memo, **_: Any) -> None:
    _operator(memo).kopf_watches.handle(GPU_MONITORS, event)


def _operator(memo: kopf.Memo) -> Operator:
    return cast(Operator, memo.operator)


class _NoDiffBase(kopf.DiffBaseStorage):
    """Only change handlers need diffs, but kopf would copy every body to make one."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None: ...

    def store(self, **_: Any) -> None: ...


async def run(operator: Operator) -> None:
    """Until SIGTERM or SIGINT, which kopf catches, or until the operator fails."""
    # Without an identity, kopf looks up the user's name, and a container's user may have none.
    identity: Any = "trainwarden"
    await kopf.operator(
        namespaces=operator.namespaces,
        clusterwide=not operator.namespaces,
        identity=identity,
        memo=kopf.Memo(operator=operator),
        stop_flag=operator.stopped,
    )
