"""A BMC whose only gentle way off is its power button, which toggles."""

import pytest
from aiohttp import web

from tests.support.pools.fake_ilo import FakeIlo, ilo_reply
from tests.support.pools.standin import LOSE_REPLY, LOSE_REQUEST
from trainwarden.clients.pools.interface import PoolRequest
from trainwarden.model.pool_replies import Done, InProgress, Refused, RetryAfter

BUTTON = "PushPowerButton"


@pytest.fixture
async def ilo(serve):
    return await serve(FakeIlo())


async def ask(ilo, handle=""):
    return await ilo.pool.remove(ilo.machine("gpu-0"), PoolRequest("removal", handle))


@pytest.mark.parametrize("path", ["", "/redfish/v1/Systems/1", "/redfish/v1/Systems/1/"])
async def test_goes_off_and_on_with_the_default_settings(ilo, path):
    ilo.path = path
    assert await ilo.pool.check(ilo.machine("gpu-0")) is None
    for round_ in range(2):
        assert await ilo.remove("gpu-0", f"off-{round_}", calls_per_step=4) == Done()
        assert not ilo.running()
        assert await ilo.power_on("gpu-0", f"on-{round_}") == Done()
    assert ilo.resets == [BUTTON, "On"] * 2


@pytest.mark.parametrize("mishap", [LOSE_REPLY, LOSE_REQUEST, 500])
async def test_a_press_that_may_have_arrived_is_not_repeated(ilo, mishap):
    handle = (await ask(ilo)).handle
    ilo.fail_once(web.Response(status=500) if mishap == 500 else mishap)
    for each in (handle, handle, "", handle):
        assert isinstance(await ask(ilo, each), InProgress | RetryAfter)
    assert len(ilo.writes) == 1


@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("killed", range(4))
async def test_a_restart_never_leads_to_a_second_press(ilo, killed, stored):
    handle = ""
    for call in range(8):
        outcome = await ask(ilo, handle)
        if call == killed:
            ilo.process = None
        if call != killed or stored:
            handle = outcome.handle
    # A new process cannot know that the last one had yet to press.
    assert ilo.resets == ([] if (killed, stored) == (0, True) else [BUTTON])


@pytest.mark.parametrize("power", ["Off", "PoweringOff", "Paused", "Reset", "Unknown", None])
async def test_only_a_machine_that_is_on_gets_the_press(ilo, power):
    handle = (await ask(ilo)).handle
    ilo.system["PowerState"] = power
    assert (await ask(ilo, handle) == Done()) == (power == "Off")
    assert not ilo.writes


async def test_a_rejected_press_is_tried_again_or_explained(ilo):
    ilo.fail_once(web.Response(status=429))
    assert await ilo.remove("gpu-0") == Done()
    assert ilo.resets == [BUTTON]
    ilo.fail_once(ilo_reply(400, "iLO.0.10.InvalidOperationForSystemState"))
    outcome = await ilo.power_on("gpu-0")
    assert isinstance(outcome, Refused)
    assert "InvalidOperationForSystemState" in outcome.message


async def test_the_button_also_starts_a_machine_that_has_no_other_way_on(ilo):
    ilo.offers = ["ForceOff", BUTTON]
    assert await ilo.remove("gpu-0") == Done()
    assert await ilo.power_on("gpu-0", calls_per_step=4) == Done()
    assert ilo.resets == [BUTTON, BUTTON]


async def test_a_redirect_to_another_system_is_not_followed(ilo):
    ilo.path = "/redfish/v1/Systems/2"
    ilo.fault = lambda seen: web.Response(status=308, headers={"Location": "/redfish/v1/Systems/1/"})
    assert "redirect" in (await ask(ilo)).message
    assert len(ilo.seen) == 1
