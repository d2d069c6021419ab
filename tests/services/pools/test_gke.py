import pytest
from aiohttp import web

from tests.support.pools.discovery import find_method
from tests.support.pools.fake_google import ZONES, google_error
from tests.support.pools.standin import LOSE_REPLY
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.pools.interface import Machine, PoolRequest
from trainwarden.model.pool_replies import Done, InProgress, Inventory, Refused, RetryAfter

STOCK_OUT = "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS"


@pytest.fixture
def provider():
    return "gke"


def test_the_stand_in_refuses_what_google_does_not_define():
    method, _ = find_method("POST", "/compute/v1/projects/p/zones/z/instanceGroupManagers/g/deleteInstances")
    method.check_request({"requestId": "1"}, {"instances": ["a"]})
    for query, body in (({"requestID": "1"}, {}), ({}, {"instance": ["a"]}), ({}, {"instances": "a"})):
        with pytest.raises((AssertionError, KeyError)):
            method.check_request(query, body)


@pytest.mark.parametrize("empty_zone", ZONES)
@pytest.mark.parametrize("code", [STOCK_OUT, "INSUFFICIENT_CAPACITY"])
async def test_a_stock_out_moves_the_order_to_the_next_zone(platform, empty_zone, code):
    platform.shortage = {empty_zone: code}
    assert await platform.grow(5, calls_per_step=3) == Done()
    platform.shortage = {}
    platform.settle()
    assert len(platform.running()) == 5


@pytest.mark.parametrize(
    ("code", "cause"), [(STOCK_OUT, PoolCause.STOCK_OUT), ("QUOTA_EXCEEDED", PoolCause.QUOTA)]
)
async def test_a_shortage_is_refused_and_leaves_no_order_behind(platform, code, cause):
    nodes = platform.nodes()
    platform.shortage = dict.fromkeys(ZONES, code)
    outcome = await platform.grow(5)
    assert (type(outcome), outcome.cause) == (Refused, cause)
    assert code in outcome.message
    platform.shortage = {}
    platform.settle()
    assert await platform.pool.inspect(nodes) == Inventory(3)
    assert await platform.grow(5, "later") == Done()


@pytest.mark.parametrize("keep_handle", [True, False])
@pytest.mark.parametrize("lost", range(3))
@pytest.mark.parametrize("empty_zone", ZONES)
async def test_a_lost_request_during_a_stock_out_adds_no_extra_vm(platform, empty_zone, lost, keep_handle):
    before = platform.running()
    platform.shortage = {empty_zone: STOCK_OUT}
    platform.fail_once(LOSE_REPLY, when=lambda seen: seen.writes and len(platform.writes) == lost + 1)
    outcome = await platform.grow(5, keep_handle=keep_handle, calls_per_step=2)
    platform.shortage = {}
    platform.settle()
    assert len(platform.running()) == (5 if outcome == Done() else 3)
    assert set(before) <= set(platform.running())


async def test_requests_spread_over_the_zones(platform):
    for size in range(4, 10):
        await platform.grow(size, f"request-{size}")
    assert {platform.provider_id(name).split("/")[3] for name in platform.created} == set(ZONES)


async def test_an_operation_that_is_done_has_only_scheduled_the_deletion(platform):
    nodes = platform.nodes()
    machine = platform.machine(nodes[0].name)
    handle = (await platform.pool.remove(machine, PoolRequest("removal"))).handle
    platform.advance()
    assert [operation["status"] for operation in platform.operations.values()] == ["DONE"]
    assert isinstance(await platform.pool.remove(machine, PoolRequest("removal", handle)), InProgress)
    assert await platform.pool.inspect(nodes) == Inventory(2)


async def test_a_vm_of_the_same_name_in_another_project_is_not_a_member(platform):
    name = platform.running()[0]
    machine = Machine(name, platform.provider_id(name).replace("/lab/", "/other/"))
    assert (await platform.pool.remove(machine, PoolRequest("removal"))).cause == PoolCause.NOT_A_MEMBER
    assert not platform.writes


@pytest.mark.parametrize(
    ("status", "reason", "expected"),
    [
        (403, "rateLimitExceeded", (RetryAfter, PoolCause.THROTTLED)),
        (429, "quotaExceeded", (RetryAfter, PoolCause.THROTTLED)),
        (403, "quotaExceeded", (Refused, PoolCause.QUOTA)),
        (503, "quotaExceeded", (InProgress, None)),
        (400, "failedPrecondition", (RetryAfter, PoolCause.BUSY)),
        (400, "resourceNotReady", (RetryAfter, PoolCause.BUSY)),
        (403, "forbidden", (Refused, PoolCause.PERMISSION)),
    ],
)
async def test_reads_the_reason_and_not_just_the_status(platform, status, reason, expected):
    platform.fail_once(google_error(status, reason, "In Google's words"))
    outcome = await platform.pool.grow(4, PoolRequest("growth"))
    assert (type(outcome), getattr(outcome, "cause", None)) == expected
    assert "In Google's words" in outcome.message


async def test_a_list_that_never_ends_is_an_error(platform):
    endless = {"nextPageToken": "again"}
    platform.fault = lambda seen: web.json_response(endless) if seen.method == "POST" else None
    assert "does not end" in (await platform.pool.inspect([])).message


async def test_a_pool_halfway_through_a_blue_green_upgrade_is_left_alone(platform):
    blue, green = platform._node_pool()["instanceGroupUrls"]
    halves = {"blueInstanceGroupUrls": [blue], "greenInstanceGroupUrls": [green]}
    platform.node_pool = {"updateInfo": {"blueGreenInfo": halves}}
    name = platform.running()[-1]
    check = await platform.pool.check(platform.machine(name))
    for outcome in (check, await platform.remove(name), await platform.grow(4)):
        assert (type(outcome), outcome.cause) == (Refused, PoolCause.UPGRADE_UNFINISHED)
    assert not platform.writes
    platform.node_pool["instanceGroupUrls"] = [green]
    assert await platform.remove(name) == Done()


async def test_a_broken_pool_is_not_shrunk(platform):
    name = platform.running()[0]
    platform.node_pool = {"status": "ERROR"}
    for outcome in (await platform.pool.check(platform.machine(name)), await platform.remove(name)):
        assert "might not come back" in outcome.message
    assert not platform.writes
    platform.node_pool = {"status": "RUNNING_WITH_ERROR"}
    assert await platform.remove(name) == Done()
