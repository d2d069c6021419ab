"""No machine is turned off unless it is known to be the node's."""

import pytest

from tests.support.pools.fake_ilo import FakeIlo
from trainwarden.api.meta import Meta
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.pools.interface import Machine, PoolRequest
from trainwarden.model.cluster import Node
from trainwarden.model.pool_replies import Done, Refused, RetryAfter

OWN = "4c4c4544-0036-3510-8034-b7c04f445632"
OTHER = "4c4c4544-0036-3510-8034-b7c04f445633"
AMI = "03000200-0400-0500-0006-000700080009"
WRONG, UNKNOWN = PoolCause.WRONG_MACHINE, PoolCause.MISCONFIGURED
PLACEHOLDERS = [
    "",
    "Not Settable",
    "00000000-0000-0000-0000-000000000000",
    "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
    AMI,
    "00020003-0004-0005-0006-000700080009",
    "44454c4c-0000-1020-8020-80c04f202020",
]


@pytest.fixture
def provider():
    return "redfish"


@pytest.fixture
async def bmc(serve):
    bmc = await serve(FakeIlo())
    bmc.offers.append("GracefulShutdown")
    return bmc


async def test_the_url_of_another_machine_turns_nothing_off(platform):
    platform.options["machines"] = [{"node": "gpu-0", "url": platform.system_url("gpu-1")}]
    outcome = await platform.remove("gpu-0")
    assert (type(outcome), outcome.cause) == (Refused, WRONG)
    for part in (platform.ids["gpu-0"], platform.ids["gpu-1"], "Correct its `url`"):
        assert part in outcome.message
    assert await platform.pool.check(platform.machine("gpu-0")) == outcome
    assert not platform.writes


async def test_another_machine_that_is_off_does_not_count_and_powering_on_is_never_blocked(platform):
    await platform.remove("gpu-1")
    platform.options["machines"] = [{"node": "gpu-0", "url": platform.system_url("gpu-1")}]
    for handle, expected in (("", Refused), ("accepted", RetryAfter)):
        outcome = await platform.pool.remove(platform.machine("gpu-0"), PoolRequest("removal", handle))
        assert (type(outcome), outcome.cause) == (expected, WRONG)
    assert await platform.power_on("gpu-0") == Done()


@pytest.mark.parametrize(
    ("own", "system", "entry", "expected"),
    [
        (OWN, {"UUID": OWN.upper(), "HostName": "old-name"}, {}, None),
        (OWN, {"UUID": "44454c4c-3600-1035-8034-b7c04f445632"}, {}, None),
        (OWN, {"UUID": "3256444f-c0b7-3480-3510-00364c4c4544"}, {}, None),
        (OWN.replace("-", ""), {"UUID": f" {{{OWN}}} "}, {}, None),
        (OWN, {"UUID": OTHER}, {}, WRONG),
        (OWN, {"UUID": OTHER, "HostName": "gpu-0"}, {}, WRONG),
        (
            "00000000-0000-0000-0000-ac1f6b000001",
            {"UUID": "00000000-0000-0000-0000-AC1F6B000002"},
            {},
            WRONG,
        ),
        *[(each, {"UUID": each}, {}, UNKNOWN) for each in PLACEHOLDERS],
        (AMI, {"UUID": AMI}, {"uuid": AMI}, UNKNOWN),
        ("", {"UUID": OWN}, {}, UNKNOWN),
        (OWN, {"UUID": None, "HostName": "GPU-0.lab.example.com"}, {}, None),
        (AMI, {"UUID": OWN, "HostName": "gpu-0"}, {}, None),
        (OWN, {"UUID": None, "HostName": "gpu-01"}, {}, UNKNOWN),
        ("", {"UUID": OTHER}, {"uuid": OTHER}, None),
        (OWN, {"UUID": OTHER}, {"uuid": OTHER}, None),
        ("", {"UUID": OTHER, "HostName": "gpu-0"}, {"uuid": OWN}, WRONG),
        (AMI, {"UUID": AMI, "SerialNumber": "CZJ1234  "}, {"serialNumber": "czj1234"}, None),
        (AMI, {"UUID": AMI, "SerialNumber": "CZJ1235"}, {"serialNumber": "CZJ1234"}, WRONG),
        (AMI, {"UUID": AMI, "SerialNumber": "0123456789"}, {"serialNumber": "0123456789"}, UNKNOWN),
    ],
)
async def test_what_identifies_a_machine(bmc, own, system, entry, expected):
    bmc.system |= system
    bmc.entry, machine = entry, Machine("gpu-0", "", own)
    doubt = await bmc.pool.check(machine)
    assert (doubt and doubt.cause) == expected
    assert not doubt or len(doubt.message) <= 300
    assert await bmc.drive(lambda request: bmc.pool.remove(machine, request), "removal") == (doubt or Done())
    assert bmc.running() == (["gpu-0"] if expected else [])


@pytest.mark.parametrize(
    ("own", "system", "entry", "expected", "words"),
    [
        (OWN, {"UUID": OTHER}, {"uuid": OTHER}, WRONG, "which is gpu-1's"),
        ("", {"UUID": OTHER, "HostName": "gpu-0"}, {}, WRONG, "which is gpu-1's"),
        (OWN, {"UUID": None, "HostName": "gpu-1"}, {}, WRONG, "host name gpu-1"),
        (OTHER, {"UUID": OTHER, "SerialNumber": "CZJ1234"}, {}, UNKNOWN, 'add `serialNumber: "CZJ1234"`'),
    ],
)
async def test_a_value_shared_with_another_node_identifies_nothing(bmc, own, system, entry, expected, words):
    bmc.system |= system
    bmc.entry = entry
    await bmc.pool.inspect([Node(Meta("gpu-0"), system_uuid=own), Node(Meta("gpu-1"), system_uuid=OTHER)])
    doubt = await bmc.pool.check(Machine("gpu-0", "", own))
    assert doubt.cause == expected
    assert words in doubt.message


async def test_a_bmc_may_forget_its_host_once_we_have_shut_it_down(bmc):
    machine = bmc.machine("gpu-0")
    handle = (await bmc.pool.remove(machine, PoolRequest("removal"))).handle
    bmc.system.update(PowerState="Off", UUID=None)
    assert await bmc.pool.remove(machine, PoolRequest("removal", handle)) == Done()
    assert isinstance(await bmc.pool.remove(machine, PoolRequest("another")), Refused)
