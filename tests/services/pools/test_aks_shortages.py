"""An order that Azure cannot fill is taken back. The stand-in fails a count below the machines listed."""

import json

import pytest
from aiohttp import web

from tests.support.pools.fake_azure import OPERATIONS
from tests.support.pools.standin import LOSE_REPLY, LOSE_REQUEST
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.pools.interface import PoolRequest
from trainwarden.model.pool_replies import Done, InProgress, Inventory, Refused, RetryAfter

STOCK_OUT = {"code": "CreateVMSSAgentPoolFailed", "details": [{"code": "ZonalAllocationFailed"}]}
listed_or_not = pytest.mark.parametrize("listed", [0, 1, 9])


@pytest.fixture
def provider():
    return "aks"


async def abandon_an_order(platform, size=6, listed=0):
    """As when the controller gives up before Azure does."""
    platform.shortage, platform.failures_listed = STOCK_OUT, listed
    assert isinstance(await platform.pool.grow(size, PoolRequest("abandoned")), InProgress)
    platform.advance()
    platform.seen = []


def assert_holds_just(platform, names):
    assert platform.vms == names
    assert (platform.properties["count"], platform.properties["provisioningState"]) == (
        len(names),
        "Succeeded",
    )


@listed_or_not
@pytest.mark.parametrize("stock", [0, 1])
@pytest.mark.parametrize("polling", ["operation", "location", "forbidden"])
async def test_a_stock_out_is_refused_and_leaves_no_order_behind(platform, polling, stock, listed):
    if polling == "location":
        platform.operation_header = "Location"
    if polling == "forbidden":
        platform.fault = lambda seen: web.Response(status=403) if seen.path.startswith(OPERATIONS) else None
    before = platform.running()
    platform.shortage, platform.stock, platform.failures_listed = STOCK_OUT, stock, listed
    outcome = await platform.grow(6)
    assert (type(outcome), outcome.cause) == (Refused, PoolCause.STOCK_OUT)
    assert "ZonalAllocationFailed" in outcome.message
    assert len(platform.created) == stock
    assert_holds_just(platform, before + platform.created)

    platform.shortage = None
    assert await platform.grow(5, "later") == Done()
    assert len(platform.running()) == 5


@listed_or_not
@pytest.mark.parametrize("mishap", [LOSE_REPLY, LOSE_REQUEST])
@pytest.mark.parametrize("lost", range(3))
async def test_no_lost_write_changes_the_result(platform, lost, mishap, listed):
    before = platform.running()
    platform.shortage, platform.failures_listed = STOCK_OUT, listed
    platform.fail_once(mishap, when=lambda seen: seen.writes and len(platform.writes) == lost + 1)
    assert (await platform.grow(6)).cause == PoolCause.STOCK_OUT
    assert_holds_just(platform, before)


@listed_or_not
@pytest.mark.parametrize("killed", range(6))
async def test_no_kill_before_an_answer_is_stored_changes_the_result(platform, killed, listed):
    before, answers = platform.running(), []
    platform.shortage, platform.failures_listed = STOCK_OUT, listed

    async def call(request):
        answers.append(await platform.pool.grow(6, request))
        return RetryAfter(PoolCause.BUSY, "killed") if len(answers) == killed + 1 else answers[-1]

    assert (await platform.drive(call, "growth")).cause == PoolCause.STOCK_OUT
    assert_holds_just(platform, before)


@listed_or_not
async def test_an_untracked_failed_scale_up_is_reported_and_rolled_back(platform, listed):
    before, nodes = platform.running(), platform.nodes()
    await abandon_an_order(platform, listed=listed)
    assert await platform.pool.inspect(nodes) == Inventory(3, failed_growth=True)
    assert await platform.pool.check(platform.machine(before[0])) is None
    assert not platform.writes
    for _ in range(3):
        assert await platform.pool.cancel_growth() is None
        platform.advance()
    assert await platform.pool.inspect(nodes) == Inventory(3)
    assert_holds_just(platform, before)


@listed_or_not
async def test_a_later_growth_orders_only_what_it_needs(platform, listed):
    await abandon_an_order(platform, listed=listed)
    platform.shortage = None
    assert await platform.grow(4, "later") == Done()
    assert (len(platform.vms), len(platform.created), platform.properties["count"]) == (4, 1, 4)


@listed_or_not
async def test_a_removal_rolls_back_the_scale_up_first(platform, listed):
    first, *rest = platform.running()
    await abandon_an_order(platform, listed=listed)
    assert await platform.remove(first) == Done()
    assert_holds_just(platform, rest)


async def test_a_machine_that_appears_in_between_is_not_given_up(platform):
    await abandon_an_order(platform)

    def race(seen):
        if seen.writes:
            platform.version += 1
            platform.vms.append("aks-v100-1234-vmss000008")

    platform.fault = race
    assert (await platform.pool.cancel_growth()).cause == PoolCause.BUSY
    assert platform.properties["count"] == 6


async def test_the_count_is_not_lowered_without_an_etag_or_while_the_list_lacks_a_node(platform):
    await abandon_an_order(platform)
    nodes, pool = platform.nodes(), platform.pool
    body = platform._pool()
    del body["properties"]["eTag"]
    platform.fail_once(web.json_response(body), when=lambda seen: True)
    assert await pool.cancel_growth() is None
    platform.vms.pop()
    assert not (await pool.inspect(nodes)).failed_growth
    assert await pool.cancel_growth() is None
    assert not platform.writes


@pytest.mark.parametrize(
    "codes",
    [
        None,
        ["ProvisioningState/creating"],
        ["ProvisioningState/failed/VMExtensionProvisioningError"],
        ["ProvisioningState/failed/AllocationFailed", "PowerState/running"],
    ],
)
async def test_a_vm_is_not_deleted_unless_azure_says_that_it_got_no_hardware(platform, codes):
    def view(seen):
        if not seen.path.endswith("/instanceView"):
            return None
        statuses = [{"code": code} for code in codes or ()]
        return web.json_response({"statuses": statuses}, status=200 if codes else 403)

    platform.shortage, platform.failures_listed, platform.fault = STOCK_OUT, 1, view
    assert (await platform.grow(6)).cause == PoolCause.STOCK_OUT
    assert (len(platform.vms), platform.properties["count"]) == (4, 4)


@pytest.mark.parametrize("kept_by", ["its Node", "Deallocate"])
async def test_a_vm_that_has_been_a_node_is_not_deleted(platform, kept_by):
    nodes, pool = platform.nodes(), platform.pool
    await abandon_an_order(platform)
    platform.unallocated = platform.vms[:1]
    if kept_by == "Deallocate":
        platform.properties["scaleDownMode"], nodes = "Deallocate", []
    await pool.inspect(nodes)
    for _ in range(3):
        await pool.cancel_growth()
        platform.advance()
    assert ([seen.method for seen in platform.writes], len(platform.vms)) == (["PUT"], 3)


@pytest.mark.parametrize(("existing", "sent"), [([2, 1], [[2, 1]]), ([2, 0], []), ([], [])])
async def test_each_vm_size_is_lowered_to_its_own_machines(platform, existing, sent):
    await abandon_an_order(platform)
    sizes = ["Standard_NC6s_v3", "Standard_NC12s_v3"]
    manual = [{"size": sizes[0], "count": 2}, {"size": sizes[1], "count": 3}]
    platform.properties.update(
        virtualMachinesProfile={"scale": {"manual": manual}},
        virtualMachineNodesStatus=[{"size": s, "count": c} for s, c in zip(sizes, existing, strict=False)],
    )
    await platform.pool.cancel_growth()
    profiles = [json.loads(seen.body)["properties"]["virtualMachinesProfile"] for seen in platform.writes]
    assert [[entry["count"] for entry in each["scale"]["manual"]] for each in profiles] == sent


async def test_says_so_when_the_count_must_stay_raised(platform):
    platform.shortage = {"code": "InternalOperationError"}
    assert "Its count stays at 5" in (await platform.grow(5)).message
    assert len(platform.writes) == 1
