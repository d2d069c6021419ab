"""With no right to read DRA objects, or on a version that has none, all else works and logs no error."""

import pytest

from dev.fakes import dra_devices
from tests.support.dra import complaints
from tests.support.jobs import name_of
from tests.support.monitor.objects import monitor, wait_state
from tests.support.views.user import User
from tests.support.workers import plain_job, succeed


@pytest.fixture
def no_dra_rights(api, operator_kubeconfig):
    """Where the API is absent, the rights stay, so that the answer is 404 rather than 403."""
    roles = [
        role
        for role in api.list("ClusterRole")
        if name_of(role).startswith("trainwarden") and "resource.k8s.io" in str(role["rules"])
    ]
    assert roles
    for role in roles if dra_devices.SERVED else []:
        fewer = [rule for rule in role["rules"] if "resource.k8s.io" not in rule.get("apiGroups", [])]
        api.patch("ClusterRole", name_of(role), {"rules": fewer})
    yield
    for role in roles:
        api.patch("ClusterRole", name_of(role), {"rules": role["rules"]})


def test_jobs_monitors_and_top_work_as_before(
    api, control_plane, no_dra_rights, operator, prometheus, tmp_path
):
    control_plane.add_node("plugin")
    api.apply(monitor(prometheus.url))
    api.apply(plain_job(gpusPerWorker=8))
    assert succeed(api)["history"] == []
    wait_state(api, "plugin", "Idle")
    top = User.of(api, tmp_path).json("top")
    assert [(node["name"], node["gpus"]) for node in top["nodes"]] == [("plugin", 8)]
    assert not [line for line in top["unread"] if "resource" in line.lower() or "DRA" in line]
    assert complaints(operator) == []
