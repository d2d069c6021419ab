import asyncio
import json

import pytest
from aiohttp import web
from azure.core import MatchConditions
from azure.core.exceptions import ResourceModifiedError
from azure.core.pipeline.policies import HeadersPolicy
from azure.mgmt.containerservice import ContainerServiceClient, models

from tests.support.pools.fake_azure import OPERATIONS, azure_error, check
from tests.support.pools.fake_webhook import FakeWebhook
from tests.support.pools.standin import SECRET
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.pools.interface import Machine, PoolRequest
from trainwarden.model.pool_replies import Done, Inventory, Refused, RetryAfter


@pytest.fixture
def provider():
    return "aks"


def is_poll(seen):
    return seen.path.startswith(OPERATIONS)


def test_the_stand_in_refuses_what_the_sdk_does_not_define():
    with pytest.raises(AssertionError, match="no field nodeCount"):
        check(models.AgentPool, {"properties": {"nodeCount": 1}})


async def test_azures_own_client_works_with_the_stand_in_and_asks_as_we_do(platform):
    await platform.remove(platform.vms[0])
    await platform.grow(3)
    ours, platform.seen = platform.seen, []
    platform.fault = lambda seen: platform.advance() if is_poll(seen) else None

    def use_sdk():
        login = HeadersPolicy({"Authorization": f"Bearer {SECRET}"})
        options = {"base_url": platform.url, "polling_interval": 0, "authentication_policy": login}
        with ContainerServiceClient(object(), "sub", **options) as client:
            pools, where = client.agent_pools, ("lab", "ml", "v100")
            names = [machine.name for machine in client.machines.list(*where)]
            doomed = models.AgentPoolDeleteMachinesParameter(machine_names=names[:1])
            pools.begin_delete_machines(*where, doomed).result(timeout=60)
            pool = pools.get(*where)
            pool.properties.count += 2
            condition = {"etag": pool.properties.e_tag, "match_condition": MatchConditions.IfNotModified}
            grown = pools.begin_create_or_update(*where, pool, **condition).result(timeout=60)
            with pytest.raises(ResourceModifiedError):
                pools.begin_create_or_update(*where, pool, **condition)
            return len(names), grown.properties.count

    assert await asyncio.to_thread(use_sdk) == (3, 4)

    def shapes(requests):
        return {
            (seen.method, seen.path, seen.query["api-version"], "If-Match" in seen.headers)
            for seen in requests
            if not is_poll(seen)
        }

    assert shapes(ours) == shapes(platform.seen)


async def test_a_count_raised_in_between_is_not_lowered_again(platform):
    def race(seen):
        if seen.writes and platform.version == 1:
            platform.version += 1
            platform.properties["count"] = 5
            platform.vms += ["aks-v100-1234-vmss000008", "aks-v100-1234-vmss000009"]

    platform.fault = race
    assert await platform.grow(4) == Done()
    assert (len(platform.writes), platform.properties["count"]) == (1, 5)


async def test_a_count_below_the_machines_that_exist_is_not_written_back(platform):
    platform.properties["count"] = 1
    assert await platform.grow(2) == Done()
    assert not platform.writes


@pytest.mark.parametrize(
    ("status", "code", "message", "expected"),
    [
        (409, "OperationNotAllowed", "Another operation is in progress", (RetryAfter, PoolCause.BUSY)),
        (409, "OperationNotAllowed", "It exceeds the approved Cores quota", (Refused, PoolCause.QUOTA)),
        (409, "SkuNotAvailable", "Not in westus", (Refused, PoolCause.STOCK_OUT)),
        (409, "ScopeLocked", "Remove the lock", (Refused, PoolCause.PERMISSION)),
        (429, "TooManyRequests", "The request quota is used up", (RetryAfter, PoolCause.THROTTLED)),
        (400, "ErrCode_InsufficientVCPUQuota", "6 more are needed", (Refused, PoolCause.QUOTA)),
    ],
)
@pytest.mark.parametrize("wrapped", [True, False])
async def test_reads_the_error_and_not_just_the_status(platform, status, code, message, expected, wrapped):
    bare = web.json_response({"code": code, "message": message, "details": None}, status=status)
    platform.fail_once(azure_error(status, code, message) if wrapped else bare)
    outcome = await platform.pool.grow(4, PoolRequest("growth"))
    assert (type(outcome), outcome.cause) == expected
    assert message in outcome.message


async def test_grows_a_virtual_machines_pool_by_its_profile(platform):
    manual = [{"size": "Standard_NC6s_v3", "count": 2}, {"size": "Standard_NC12s_v3", "count": 1}]
    platform.properties["virtualMachinesProfile"] = {"scale": {"manual": manual}}
    assert await platform.grow(5) == Done()
    sent = json.loads(platform.writes[0].body)["properties"]
    assert [entry["count"] for entry in sent["virtualMachinesProfile"]["scale"]["manual"]] == [4, 1]
    platform.properties["virtualMachinesProfile"] = {"scale": {"autoscale": [{"minCount": 0, "maxCount": 9}]}}
    assert (await platform.pool.inspect([])).owner


async def test_deallocated_machines_do_not_count(platform):
    platform.properties.update(scaleDownMode="Deallocate", count=1)
    assert await platform.pool.inspect(platform.nodes()[:1]) == Inventory(1)


async def test_a_system_pool_keeps_one_node_and_a_stopped_pool_is_left_stopped(platform):
    platform.properties.update(mode="System", powerState={"code": "Stopped"})
    assert (await platform.pool.inspect([])).min_size == 1
    assert "is stopped" in (await platform.grow(4)).message


async def test_a_vm_of_the_same_name_in_another_cluster_is_not_a_member(platform):
    for name in (platform.vms[0], "aks-v100-1234-vmss000077"):
        machine = Machine(name, platform.provider_id(name).replace("mc_lab_ml", "mc_lab_prod"))
        assert (await platform.pool.remove(machine, PoolRequest("removal"))).cause == PoolCause.NOT_A_MEMBER
    assert not platform.writes


async def test_the_token_does_not_follow_a_link_to_another_host(platform, serve):
    elsewhere = await serve(FakeWebhook())
    page = web.json_response({"value": [], "nextLink": elsewhere.url})
    platform.fail_once(page, when=lambda seen: seen.path.endswith("/machines"))
    assert "link to another host" in (await platform.pool.inspect([])).message
    platform.fail_once(web.Response(status=202, headers={"Azure-AsyncOperation": elsewhere.url}))
    assert await platform.grow(4) == Done()
    assert not elsewhere.seen
