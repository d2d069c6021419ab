"""A cluster that has the image and nothing else of trainwarden, before and after each test."""

import contextlib

import pytest

from dev import REPO
from dev.cluster import argocd
from dev.cluster import base as clusters
from dev.cluster.operators import NAME, HelmOperator
from dev.host.waiting import wait_for
from dev.toolchain import images, tools
from tests.support.jobs import name_of

_CHART_KINDS = [
    *("Deployment", "PodDisruptionBudget", "NetworkPolicy", "ConfigMap", "ServiceAccount"),
    *("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
]


@contextlib.contextmanager
def _without_operator():
    images.archive(images.OPERATOR)
    tools.fetch(*argocd.PROGRAMS)
    with clusters.cluster() as cluster:
        cluster.load(images.OPERATOR)
        yield cluster


@pytest.fixture(scope="module")
def any_cluster(shared_cluster):
    return shared_cluster.use(_without_operator)


@pytest.fixture
def operator(api):
    """The test installs it."""
    operator = HelmOperator(api)
    yield operator
    # Not the namespace, which takes long to go.
    everywhere = api.within("")
    for kind in _CHART_KINDS:
        for each in everywhere.list(kind, labels=f"app.kubernetes.io/name={NAME}"):
            api.within(each["metadata"].get("namespace", "")).delete(kind, name_of(each))
    for kind in ("Secret", "Lease"):
        for each in operator.api.list(kind):
            operator.api.delete(kind, name_of(each))
    api.kubectl("delete", "--ignore-not-found", "-f", REPO / "crds")
    wait_for(lambda: not operator.api.list("Pod"), what="the operator to go")
