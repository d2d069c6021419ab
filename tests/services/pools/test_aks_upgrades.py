"""Any PUT resumes an upgrade that has stopped, and AKS then drains nodes that are working."""

import json
from dataclasses import replace

import pytest

from trainwarden.api.meta import Meta
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.clients.pools.interface import PoolRequest
from trainwarden.model.pool_replies import Done, Refused

BEHIND = {"orchestratorVersion": "1.34.1", "currentOrchestratorVersion": "1.33.5"}
NO_STOCK = {"code": "ZonalAllocationFailed"}


@pytest.fixture
def provider():
    return "aks"


def failed(state="Failed", **error):
    return {"provisioningState": state, "status": {"provisioningError": error or None}}


async def refusals(platform, nodes):
    pool, machine = platform.pool, platform.machine(platform.vms[0])
    assert not (await pool.inspect(nodes)).failed_growth
    assert await pool.cancel_growth() is None
    check = await pool.check(machine)
    outcomes = [
        check,
        await pool.remove(machine, PoolRequest("removal")),
        await pool.grow(6, PoolRequest("growth")),
    ]
    assert not platform.writes
    assert len(check.message) <= 300
    assert "az aks nodepool update" in check.message
    return {(type(outcome), outcome.cause) for outcome in outcomes}


@pytest.mark.parametrize(
    "properties",
    [
        BEHIND,
        {"orchestratorVersion": "1.3", "currentOrchestratorVersion": "1.33.5"},
        BEHIND | failed(code="UpgradeFailed", message="Drain failed"),
        BEHIND | failed("Canceled"),
        BEHIND | failed(**NO_STOCK) | {"count": 4},
        failed(code="UpgradeVMSSAgentPoolFailed", details=[NO_STOCK]) | {"count": 4},
        failed(code="QuotaExceeded", message="No quota for a surge node. " * 50) | {"count": 4},
        failed(code="ScaleVMSSAgentPoolFailed", details=[{"code": "PodDrainFailure"}]),
    ],
)
async def test_a_pool_with_an_unfinished_upgrade_is_left_alone(platform, properties):
    platform.properties.update(properties)
    assert await refusals(platform, platform.nodes()) == {(Refused, PoolCause.UPGRADE_UNFINISHED)}


@pytest.mark.parametrize(
    "properties",
    [
        failed(),
        failed("Canceled"),
        failed("Canceled", **NO_STOCK) | {"count": 4},
        failed(code="InternalOperationError", message="x" * 1000) | {"count": 4},
        failed(**NO_STOCK),  # nothing is on order, so it was not a growth
        failed(code="ScaleVMSSAgentPoolFailed") | {"count": 2},  # it would go on choosing a victim
    ],
)
async def test_a_pool_whose_failure_might_come_from_an_upgrade_is_left_alone(platform, properties):
    platform.properties.update(properties)
    assert await refusals(platform, platform.nodes()) == {(Refused, PoolCause.FAILED)}


@pytest.mark.parametrize(
    ("labels", "properties", "cause"),
    [
        ({"kubernetes.azure.com/upgrade-status": "Quarantined"}, {}, PoolCause.UPGRADE_UNFINISHED),
        (
            {"kubernetes.azure.com/node-image-version": "old"},
            failed(**NO_STOCK) | {"count": 4},
            PoolCause.FAILED,
        ),
    ],
)
async def test_nodes_can_show_an_upgrade_that_the_pool_does_not(platform, labels, properties, cause):
    platform.properties.update(properties, nodeImageVersion="new")
    first, *rest = platform.nodes()
    nodes = [replace(first, meta=Meta(first.name, labels=labels)), *rest]
    assert await refusals(platform, nodes) == {(Refused, cause)}


@pytest.mark.parametrize("version", ["1.33", "1.33.5"])
async def test_a_growth_asks_for_the_same_version_and_for_no_image(platform, version):
    platform.properties.update(
        orchestratorVersion=version, currentOrchestratorVersion="1.33.5", nodeImageVersion="202606.01.0"
    )
    assert await platform.grow(4) == Done()
    sent = json.loads(platform.writes[0].body)["properties"]
    assert (sent["orchestratorVersion"], sent.get("nodeImageVersion")) == (version, None)


@pytest.mark.parametrize(
    "properties",
    [
        failed(**NO_STOCK) | {"count": 9},
        failed(code="QuotaExceeded") | {"count": 4},
        failed(code="ScaleVMSSAgentPoolFailed", details=[NO_STOCK]),
    ],
)
async def test_a_pool_that_only_failed_to_grow_grows_by_what_is_asked(platform, properties):
    platform.properties.update(properties)
    assert await platform.pool.check(platform.machine(platform.vms[0])) is None
    assert await platform.grow(4) == Done()
    assert (len(platform.vms), platform.properties["count"]) == (4, 4)
