"""A real control plane with no kubelets, and the operator as a process beside it."""

import contextlib

import pytest

from dev.cluster import control_plane as control_planes
from dev.cluster.operators import NAME, LocalOperator, apply_crds, chart_account
from dev.fakes import dra_devices
from tests.support.dra import NEED_THE_API

collect_ignore_glob = [] if dra_devices.SERVED else NEED_THE_API


@contextlib.contextmanager
def _with_crds():
    with control_planes.control_plane(audited=f"system:serviceaccount:{NAME}:{NAME}") as started:
        apply_crds(started.api)
        yield started


@pytest.fixture(scope="module")
def any_cluster(shared_cluster):
    return shared_cluster.use(_with_crds)


@pytest.fixture
def control_plane(any_cluster, api):
    return any_cluster


@pytest.fixture(scope="module")
def operator_kubeconfig(any_cluster):
    return chart_account(any_cluster.api)


@pytest.fixture
def operator(operator_kubeconfig, api, tmp_path):
    with LocalOperator(operator_kubeconfig, tmp_path / "operator.log") as process:
        yield process
    # So that the next test's operator need not wait for it to expire.
    own = api.within(NAME)
    for lease in own.list("Lease"):
        own.delete("Lease", lease["metadata"]["name"])
