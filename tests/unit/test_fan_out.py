"""Requests to all workers of a job."""

import asyncio

import pytest

from trainwarden.clients.fan_out import for_each


async def test_results_keep_their_order_and_only_some_requests_are_open_at_once():
    open_now, most, release = set(), 0, asyncio.Event()

    async def request(number):
        nonlocal most
        open_now.add(number)
        most = max(most, len(open_now))
        if most == 256:
            asyncio.get_running_loop().call_later(0.01, release.set)
        await release.wait()
        open_now.remove(number)
        return -number

    assert await asyncio.wait_for(for_each(range(1024), request), 30) == [-n for n in range(1024)]
    assert most == 256


async def test_one_failure_keeps_no_other_worker_from_its_request():
    asked = []

    async def request(number):
        if not number:
            raise OSError("the first")
        await asyncio.sleep(0)
        asked.append(number)

    with pytest.raises(OSError, match="the first"):
        await for_each(range(50), request)
    assert asked == list(range(1, 50))
