"""What fails the liveness probe."""

import asyncio
import time

from trainwarden.api.names import NODES
from trainwarden.model.cluster import Node
from trainwarden.runtime.health import liveness
from trainwarden.runtime.informer import Watch
from trainwarden.runtime.lane import Lane
from trainwarden.runtime.store import Store
from trainwarden.runtime.work_queue import WorkQueue


async def test_a_dead_watch_and_a_stuck_queue_are_named():
    began = asyncio.Event()

    async def hang(_):
        began.set()
        await asyncio.Event().wait()

    lane = Lane(workers=1)
    queue, watches = WorkQueue("Thing", hang, lambda _: lane), [Watch(Store(NODES, Node.from_body), "")]
    running = asyncio.create_task(queue.run())
    assert liveness([queue], watches, time.monotonic()) == ""
    assert liveness([queue], watches, time.monotonic() + 901) == "the watch of nodes is dead"
    queue.add(("", "a"))
    await began.wait()
    assert liveness([queue], watches, time.monotonic()) == ""
    assert liveness([queue], [], time.monotonic() + 901) == "the queue of Thing is stuck"
    running.cancel()
