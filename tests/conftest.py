"""Fixtures that integration and end-to-end tests share. docs/contributing.md describes them."""

import contextlib
import itertools
import re

import pytest
import yaml

from dev.cluster.api import ApiError
from dev.cluster.monitoring import Prometheus, Pushgateway
from dev.fakes.hardware import GpuExporter

_NAMESPACE_NUMBERS = itertools.count(1)


class SharedCluster:
    """Keeps one cluster up from module to module, and takes it down when another kind is wanted."""

    def __init__(self, config):
        self._config = config
        self._stack = contextlib.ExitStack()
        self._start = self._current = None

    def use(self, start):
        if start is not self._start:
            self.stop()
            self._start = start
            try:
                with self.uncaptured():
                    self._current = self._stack.enter_context(start())
            except Exception as error:
                self._current = error
        if isinstance(self._current, Exception):
            raise self._current
        return self._current

    def uncaptured(self):
        """Show the lines that say what is being fetched or waited for."""
        return self._config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled()

    def stop(self):
        self._start = self._current = None
        self._stack.close()


@pytest.fixture(scope="session")
def shared_cluster(pytestconfig):
    shared = SharedCluster(pytestconfig)
    yield shared
    shared.stop()


@pytest.fixture
def api(request, any_cluster):
    """An administrator's client in a namespace of this test's own."""
    words = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))[:20].strip("-")
    api = any_cluster.api.within(f"{words}-{next(_NAMESPACE_NUMBERS)}")
    api.ensure_namespace()
    api.wait("ServiceAccount", "default")
    yield api
    if _has_crds(api):
        for kind in ("GPUMonitor", "TrainingJob"):
            for obj in api.list(kind):
                api.delete(kind, obj["metadata"]["name"])
    api.delete("Namespace", api.namespace)
    # The namespace controller would start on these only after some seconds.
    for kind in ("Job", "Pod"):
        for obj in api.list(kind):
            api.delete(kind, obj["metadata"]["name"], grace=0)
    any_cluster.reset()


@pytest.fixture
def gpus(api):
    with GpuExporter(api) as exporter:
        yield exporter


@pytest.fixture
def pushgateway(tmp_path):
    with Pushgateway(tmp_path) as server:
        yield server


@pytest.fixture
def prometheus(request, tmp_path, gpus):
    sources = [gpus]
    if "pushgateway" in request.fixturenames:
        sources.append(request.getfixturevalue("pushgateway"))
    with Prometheus(tmp_path, [source.scrape_config for source in sources]) as server:
        yield server


def pytest_collection_modifyitems(items):
    """Run the modules that need no cluster first, so that none stays up for their sake."""
    on_a_cluster = {item.path for item in items if "any_cluster" in item.fixturenames}
    items.sort(key=lambda item: item.path in on_a_cluster)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    fixtures = getattr(item, "funcargs", {})
    if report.failed and call.when == "call":
        if "api" in fixtures:
            with contextlib.suppress(OSError):  # the cluster itself may be what failed
                report.sections.extend(_describe(fixtures["api"]))
        if "cluster" in fixtures:
            for log in fixtures["cluster"].state.glob("*/*.log"):
                before, crashed, _ = log.read_text(errors="replace").partition("; starting again")
                if crashed:
                    report.sections.append((f"{log.stem} crashed on {log.parent.name}", _tail(before, 60)))
        if "operator" in fixtures:
            report.sections.append(("operator log", _tail(fixtures["operator"].log(), 80)))
    return report


def _describe(api):
    if _has_crds(api):
        for kind in ("TrainingJob", "GPUMonitor"):
            for obj in api.list(kind)[:6]:
                yield f"status of {kind} {obj['metadata']['name']}", yaml.safe_dump(obj.get("status"))
    yield "pods", api.kubectl("get", "pods,nodes", "--output=wide")
    events = [
        f"{event['involvedObject']['name']}: {event.get('reason')}: {event.get('message')}"
        for event in api.events()
        if event.get("reason") not in ("Pulled", "Created")
    ]
    yield "events", "\n".join(events[-40:])
    for pod in api.list("Pod")[:6]:
        for container in pod["status"].get("initContainerStatuses", []) + pod["status"].get(
            "containerStatuses", []
        ):
            with contextlib.suppress(ApiError):
                if log := api.logs(pod["metadata"]["name"], container["name"]):
                    yield f"log of {pod['metadata']['name']}/{container['name']}", _tail(log, 30)


def _has_crds(api):
    return api.get("CustomResourceDefinition", "trainingjobs.trainwarden.dev") is not None


def _tail(text, lines):
    return "\n".join(text.splitlines()[-lines:])
