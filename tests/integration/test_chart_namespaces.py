"""The chart's `watchNamespaces`: the narrower rights are enough, and `doctor` understands them."""

import re

import pytest
import yaml

from dev.cluster.operators import CHART, NAME, LocalOperator, chart_account
from dev.host.waiting import wait_for
from tests.integration.test_plugin import findings
from tests.support import workers
from tests.support.views.user import User


@pytest.fixture
def narrowed(api, operator_kubeconfig, tmp_path):
    """The operator as a process, with the rights and the namespaces of a Deployment that has no pods."""
    own = api.within(NAME)
    values = f"--set=watchNamespaces={{{api.namespace}}},replicas=0"
    for obj in yaml.safe_load_all(own.helm("template", NAME, CHART, values)):
        if obj and obj["metadata"]["name"] in (NAME, f"{NAME}-jobs"):
            own.apply(obj)
    operator = LocalOperator(operator_kubeconfig, tmp_path / "operator.log")
    try:
        operator.start(f"--watch-namespace={api.namespace}")
        yield operator
    finally:
        operator.kill()
        own.delete("Deployment", NAME)
        own.delete("Lease", NAME)
        api.within("default").delete("TrainingJob", "job")
        chart_account(api)


def test_a_namespace_without_the_role_stops_no_other_and_is_taken_up_later(control_plane, api, narrowed):
    control_plane.add_node("gpu-1", vendor="CUDA")
    narrowed.stop()
    narrowed.start("--watch-namespace=deleted", f"--watch-namespace={api.namespace}")
    api.apply(workers.plain_job())
    workers.succeed(api)
    assert "namespace deleted is not served" in narrowed.log()

    chart_account(api)
    wait_for(lambda: not narrowed.running)
    assert narrowed.log().endswith("ending, to start again and serve namespace deleted too\n")


def test_only_the_watched_namespace_is_served(control_plane, api, narrowed, tmp_path):
    control_plane.add_node("gpu-1", vendor="CUDA")
    elsewhere = api.within("default")
    for place in (elsewhere, api):
        place.apply(workers.plain_job())
    workers.succeed(api)
    assert not elsewhere.list("Job") and "forbidden" not in narrowed.log().lower()

    found = findings(User.of(api, tmp_path), code=0)
    assert "Passed Operator RBAC" in found and "Passed Namespace" in found

    api.delete("RoleBinding", f"{NAME}-jobs")
    found = findings(User.of(elsewhere, tmp_path), code=1)
    assert re.search(f"may not list trainingjobs.* in watched namespace {api.namespace}", found)
    assert "Warning Namespace: Not reconciled yet: job." in found
    assert f"Warning Namespace: The operator watches only {api.namespace}, not default." in found
