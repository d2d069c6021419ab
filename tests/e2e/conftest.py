"""A cluster with two real kubelets, and the operator installed on it by Helm."""

import functools

import pytest

from dev.cluster import base as clusters
from dev.cluster.operators import HelmOperator
from dev.fakes import dra_devices
from dev.fakes.hardware import PowerWebhook
from dev.toolchain import images
from tests.support.dra import NEED_THE_API

collect_ignore_glob = [] if dra_devices.SERVED else NEED_THE_API


@pytest.fixture(scope="module")
def any_cluster(request, shared_cluster):
    # Built before the cluster starts, so that other runs on this machine do not wait for it.
    if any("image" in item.fixturenames for item in request.session.items):
        with shared_cluster.uncaptured():
            images.archive(images.OPERATOR)
    return shared_cluster.use(clusters.cluster)


@pytest.fixture
def cluster(any_cluster, api):
    return any_cluster


@pytest.fixture(scope="module")
def image(any_cluster):
    any_cluster.load(images.OPERATOR)
    return images.OPERATOR


@pytest.fixture(scope="module")
def operator(any_cluster, image):
    return _installed(any_cluster, image)


@functools.cache
def _installed(cluster, image):
    operator = HelmOperator(cluster.api)
    operator.install(image, cluster.cuda.name)
    return operator


@pytest.fixture
def power(cluster):
    with PowerWebhook(cluster.switch) as webhook:
        yield webhook
