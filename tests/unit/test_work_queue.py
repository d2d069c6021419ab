"""In which order objects are reconciled, and what one that is slow or broken costs the others."""

import asyncio
import contextlib

from prometheus_client import REGISTRY

from trainwarden.runtime.lane import Lane
from trainwarden.runtime.work_queue import WorkQueue


@contextlib.asynccontextmanager
async def running(queue):
    task = asyncio.create_task(queue.run())
    try:
        async with asyncio.timeout(30):
            yield queue
    finally:
        task.cancel()


def in_one_lane(name, reconcile, **limits):
    lane = Lane(**limits)
    return WorkQueue(name, reconcile, lambda _: lane)


async def test_the_queue_is_serial_for_each_key_retries_and_isolates_failures():
    calls, release, done = [], asyncio.Event(), asyncio.Event()

    async def reconcile(key):
        calls.append(key[1])
        if key[1] == "slow":
            await release.wait()
        elif calls.count("broken") < 3:
            raise RuntimeError("broken")
        else:
            done.set()

    async with running(in_one_lane("serial", reconcile, workers=3)) as queue:
        queue.add(("a", "slow"))
        queue.add(("a", "broken"))
        await done.wait()
        for _ in range(5):
            queue.add(("a", "slow"))
        await asyncio.sleep(0)
        assert calls.count("slow") == 1
        release.set()
        await queue.caught_up(timeout=30)
    assert (calls.count("slow"), calls.count("broken")) == (2, 3)
    assert REGISTRY.get_sample_value("trainwarden_reconcile_errors_total", {"kind": "serial"}) == 2


async def test_a_namespace_full_of_slow_objects_holds_up_no_other():
    begun, served = [], asyncio.Event()

    async def reconcile(key):
        begun.append(key[0])
        if key[0] == "slow":
            await asyncio.Event().wait()
        served.set()

    async with running(in_one_lane("test", reconcile, workers=3, per_namespace=2)) as queue:
        for key in [*(("slow", str(number)) for number in range(10)), ("other", "job")]:
            queue.add(key)
        await served.wait()
    assert sorted(begun) == ["other", "slow", "slow"]


async def test_namespaces_take_turns_and_each_keeps_its_own_order():
    begun = []

    async def reconcile(key):
        begun.append("".join(key))

    async with running(in_one_lane("test", reconcile, workers=1)) as queue:
        for name in ("a1", "a2", "a3", "a4", "b1", "b2", "c1"):
            queue.add(tuple(name))
        await queue.caught_up(timeout=30)
    assert begun == ["a1", "b1", "c1", "a2", "b2", "a3", "a4"]


async def test_an_object_waits_for_no_other_lane_and_changes_lanes_when_it_is_added_again():
    begun, served, urgent = [], asyncio.Event(), set()

    async def reconcile(key):
        begun.append(key[1])
        if key not in urgent:
            await asyncio.Event().wait()
        served.set()

    fast, slow = Lane(workers=1), Lane(workers=2)
    async with running(WorkQueue("test", reconcile, lambda key: fast if key in urgent else slow)) as queue:
        for number in range(100):
            queue.add(("a", str(number)))
        urgent.add(("a", "99"))
        queue.add(("a", "99"))
        await served.wait()
        assert (sorted(begun), ("a", "98") in queue, ("a", "99") in queue) == (["0", "1", "99"], True, False)


async def test_passes_that_do_no_io_leave_the_event_loop_to_others_in_between():
    done, between_turns = [], []

    async def reconcile(key):
        done.append(key)

    async with running(in_one_lane("test", reconcile, workers=50, per_turn=2)) as queue:
        for number in range(100):
            queue.add(("a", str(number)))
        while sum(between_turns) < 100:
            await asyncio.sleep(0)
            between_turns.append(len(done) - sum(between_turns))
    assert max(between_turns) == 2
