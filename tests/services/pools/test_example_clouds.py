"""The settings of examples/pools for GKE and AKS, with the names of a stand-in cloud."""

import pytest

from tests.support.examples import shipped
from trainwarden.model.pool_replies import Done

pytestmark = pytest.mark.examples

NAMES = {
    "gke": {"my-project": "lab"},
    "aks": {"00000000-0000-0000-0000-000000000000": "sub", "my-group": "lab"},
}


@pytest.mark.parametrize("provider", NAMES)
async def test_the_pool_shrinks_to_none_and_grows(platform, provider, monkeypatch):
    [monitor] = shipped(f"pools/{provider}.yaml", NAMES[provider])
    monkeypatch.setattr(type(platform), "settings", {provider: monitor["spec"]["pool"][provider]})
    for name in list(platform.running()):
        assert await platform.remove(name, request_id=name) == Done()
    assert not platform.running()
    assert await platform.grow(1) == Done()
    platform.settle()
    assert len(platform.running()) == 1
