import json

import pytest
from aiohttp import web

from tests.support.pools.fake_webhook import FakeWebhook
from tests.support.pools.standin import LOSE_REPLY
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.pools.interface import PoolRequest
from trainwarden.model.pool_replies import Done, InProgress, Refused, RetryAfter


@pytest.fixture
def provider():
    return "redfish"


def report(platform, power="On", **reset):
    """Has the BMC describe its system in a way that the emulator never does."""
    system = {"PowerState": power, "Actions": {"#ComputerSystem.Reset": reset} if reset else {}}
    platform.fault = lambda seen: web.json_response(system | {"UUID": platform.ids["gpu-1"]})


async def remove_once(platform, handle=""):
    return await platform.pool.remove(platform.machine("gpu-1"), PoolRequest("removal", handle))


async def test_shuts_down_gracefully_unless_told_otherwise(platform):
    await platform.remove("gpu-0")
    platform.options["powerOff"] = "ForceOff"
    await platform.remove("gpu-1")
    assert [json.loads(seen.body)["ResetType"] for seen in platform.writes] == [
        "GracefulShutdown",
        "ForceOff",
    ]


async def test_the_address_alone_serves_a_bmc_with_one_system(make_platform, serve):
    platform = await serve(make_platform("redfish", names=["gpu-0"]))
    platform.options["machines"] = [{"node": "gpu-0", "url": platform.url}]
    assert await platform.remove("gpu-0") == Done()
    assert platform.running() == []


async def test_never_guesses_among_several_systems(platform):
    platform.options["machines"] = [{"node": "gpu-0", "url": f"{platform.url}/redfish/v1/"}]
    outcome = await platform.remove("gpu-0")
    assert outcome.cause == PoolCause.MISCONFIGURED
    assert platform.ids["gpu-2"] in outcome.message
    assert not platform.writes


async def test_refuses_two_nodes_with_one_system(platform):
    for twin in (platform.system_url("gpu-0") + "/", platform.url):
        platform.options["machines"] = [
            {"node": "gpu-0", "url": platform.system_url("gpu-0")},
            {"node": "gpu-1", "url": twin},
        ]
        for outcome in (await platform.pool.inspect([]), await platform.remove("gpu-1")):
            assert "gpu-0 and gpu-1 name the same system" in outcome.message
    assert not platform.seen


async def test_a_machine_may_have_its_own_password(platform):
    platform.kube.secrets["other"] = {"username": "admin", "password": "wrong"}
    platform.options["machines"] = [
        {"node": "gpu-0", "url": platform.system_url("gpu-0"), "secretName": "other"},
        {"node": "gpu-1", "url": platform.system_url("gpu-1")},
    ]
    assert (await platform.remove("gpu-0")).cause == PoolCause.PERMISSION
    assert len(platform.seen) == 1  # BMCs lock an account after a few wrong passwords
    assert await platform.remove("gpu-1") == Done()


async def test_can_be_told_to_accept_any_certificate(make_platform, serve, certificate):
    platform = await serve(make_platform("redfish"), certificate[1])
    platform.options["insecureSkipVerify"] = True
    assert await platform.remove("gpu-0") == Done()


async def test_names_what_a_bmc_offers_instead(platform):
    report(platform, target="/reset", **{"ResetType@Redfish.AllowableValues": ["On", "ForceOff"]})
    assert "does not offer GracefulShutdown (it offers On, ForceOff)" in (await remove_once(platform)).message
    report(platform)
    assert "it offers none" in (await remove_once(platform)).message
    assert not platform.writes


async def test_a_machine_that_could_not_be_powered_on_again_stays_on(platform):
    report(platform, target="/reset", **{"ResetType@Redfish.AllowableValues": ["GracefulShutdown"]})
    for outcome in (await platform.pool.check(platform.machine("gpu-1")), await remove_once(platform)):
        assert "does not offer On" in outcome.message
    assert not platform.writes


async def test_finds_what_is_offered_in_a_resource_of_its_own(platform):
    report(platform, target="/reset", **{"@Redfish.ActionInfo": "/info"})
    system = platform.fault
    info = {"Parameters": [{"Name": "ResetType", "AllowableValues": ["On", "ForceOff"]}]}
    platform.fault = lambda seen: web.json_response(info) if seen.path == "/info" else system(seen)
    assert "(it offers On, ForceOff)" in (await platform.pool.check(platform.machine("gpu-1"))).message


async def test_the_check_finds_a_wrong_password_and_a_running_node_said_to_be_off(platform):
    machine = platform.machine("gpu-1")
    platform.kube.secrets["login"]["password"] = "wrong"
    assert (await platform.pool.check(machine)).cause == PoolCause.PERMISSION
    report(platform, "Off", target="/reset")
    assert "says that it is off" in (await platform.pool.check(machine)).message
    report(platform, "PoweringOn", target="/reset")
    assert isinstance(await platform.pool.check(machine), RetryAfter)


async def test_quotes_an_error_whose_details_are_not_a_list(platform):
    error = {"message": "A general error.", "@Message.ExtendedInfo": {"Message": "The host is locked."}}
    platform.fail_once(web.json_response({"error": error}, status=400))
    assert "The host is locked" in (await remove_once(platform)).message


@pytest.mark.parametrize(
    ("power", "expected"), [("PoweringOff", InProgress), ("PoweringOn", RetryAfter), (None, RetryAfter)]
)
async def test_sends_nothing_while_the_power_state_is_changing(platform, power, expected):
    report(platform, power, target="/reset")
    assert isinstance(await remove_once(platform), expected)
    assert not platform.writes


async def test_the_password_does_not_follow_a_link_to_another_host(platform, serve):
    elsewhere = await serve(FakeWebhook())
    for target in (f"{elsewhere.url}/nodes", f"{elsewhere.url.removeprefix('http:')}/nodes"):
        report(platform, target=target)
        assert "link to another host" in (await remove_once(platform)).message
    assert not elsewhere.seen


async def test_reports_a_task_that_fails(platform):
    platform.fail_once(web.Response(status=202, headers={"Location": "/redfish/v1/TaskService/Tasks/7"}))
    handle = (await remove_once(platform)).handle
    for state, expected in (("Running", InProgress), ("Exception", Refused)):
        task = {"TaskState": state, "Messages": [{"Message": "The host is locked."}]}
        platform.fail_once(web.json_response(task), when=lambda seen: seen.path.endswith("/Tasks/7"))
        assert isinstance(outcome := await remove_once(platform, handle), expected)
    assert "The host is locked" in outcome.message


async def test_a_rejected_repeat_does_not_cancel_the_first_try(platform):
    platform.fail_once(LOSE_REPLY)
    handle = (await remove_once(platform)).handle
    platform.fail_once(web.Response(status=400))
    assert isinstance(await remove_once(platform, handle), RetryAfter)
    platform.advance()
    assert await remove_once(platform, handle) == Done()
