"""What the reader and the reclaimer do when something goes wrong around them."""

import asyncio
import time
from dataclasses import replace
from unittest.mock import AsyncMock, MagicMock, Mock

import pytest

from tests.support.monitor.pools import WEBHOOK
from tests.support.monitor.records import NVIDIA, pod_of, spec_of
from tests.support.monitor.scenario import Scenario
from trainwarden.api.meta import Meta
from trainwarden.api.monitor_reasons import PoolCause
from trainwarden.api.monitor_spec import Reclaim
from trainwarden.api.monitor_status import GPUMonitorStatus
from trainwarden.api.resource import Resource
from trainwarden.clients.prometheus import QueryError
from trainwarden.controllers.context import Context
from trainwarden.controllers.monitor.local_data import LocalDataTracker
from trainwarden.controllers.monitor.pool_driver import PoolDriver
from trainwarden.controllers.monitor.reader import PrometheusReader, PrometheusReaders, Subscription
from trainwarden.controllers.monitor.reclaimer import Reclaimer
from trainwarden.controllers.monitor.reconciler import MonitorReconciler
from trainwarden.controllers.monitor.snapshot_reader import MonitorCache
from trainwarden.decisions.monitor.observation import NOT_YET, PodUse
from trainwarden.decisions.monitor.queries import sample_queries
from trainwarden.model.evidence import PodGpus
from trainwarden.model.pool_replies import Inventory, Refused


class EmptyPrometheus:
    def __init__(self, delay=0):
        self.delay = delay

    async def query(self, promql, take, **options):
        await asyncio.sleep(self.delay)
        return take([])

    def close(self):
        pass


async def test_rounds_go_on_after_a_listener_raises():
    reader, rounds = PrometheusReader(Context(None, ""), spec_of(), EmptyPrometheus()), asyncio.Queue()

    def listener():
        rounds.put_nowait(monitor.latest)
        reader.round_requested.set()
        raise RuntimeError

    reader.subscriptions.append(monitor := Subscription(spec_of(), listener))
    task = asyncio.create_task(reader.run())
    for _ in range(2):
        assert (await asyncio.wait_for(rounds.get(), 30)).condition.holds
    task.cancel()


async def test_a_round_too_slow_to_be_of_use_says_so():
    spec = spec_of(interval="1s", prometheus={"url": "http://127.0.0.1:1", "timeout": "1s"})
    reader = PrometheusReader(Context(None, ""), spec, EmptyPrometheus(delay=60))
    reader.subscriptions.append(monitor := Subscription(spec))
    await reader.read()
    assert monitor.latest.condition.reason == "TimedOut"


@pytest.mark.parametrize("turns", range(6))
async def test_a_reader_ends_though_a_query_fails_as_it_is_cancelled(turns):
    asked, refused = asyncio.Event(), asyncio.Event()

    class Failing(EmptyPrometheus):
        async def query(self, promql, take, **options):
            asked.set()
            await refused.wait()
            raise QueryError("Unreachable", "down")

    task = asyncio.create_task(PrometheusReader(Context(None, ""), spec_of(), Failing()).run())
    await asked.wait()
    refused.set()
    for _ in range(turns):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task], timeout=5)
    assert task.cancelled()


async def test_monitors_that_read_alike_share_their_queries():
    asked, rounds = [], asyncio.Queue()

    class Counting(EmptyPrometheus):
        async def query(self, promql, take, **options):
            asked.append(promql)
            return take([])

    readers = PrometheusReaders(Context(None, ""), lambda _: Counting())
    specs = [spec_of(nodeSelector={"pool": str(number)}) for number in range(20)] + [spec_of(interval="1m")]
    monitors = [Subscription(spec, lambda: rounds.put_nowait(None)) for spec in specs]
    for monitor in monitors:
        readers.subscribe(monitor)
    for _ in monitors:
        await asyncio.wait_for(rounds.get(), 30)
    assert all(monitor.latest.condition.holds for monitor in monitors)
    assert len(asked) == 2 * len(list(sample_queries(specs[0], 150)))
    for monitor in monitors:
        readers.unsubscribe(monitor)


async def test_an_expression_may_not_repeat_a_lost_series_for_longer_than_a_sample_is_good():
    ages = {}

    class Recording(EmptyPrometheus):
        async def query(self, promql, take, samples=False, max_age=0):
            ages[promql] = max_age
            return take([])

    await PrometheusReader(
        Context(None, ""), spec_of(queries={"utilization": "max(load)"}), Recording()
    ).read()
    assert {("load" in promql, age) for promql, age in ages.items()} == {(True, 120), (False, 0)}


async def test_a_providers_answer_counts_though_it_takes_longer_than_an_inventory_is_good():
    scenario, refusal = Scenario(), Refused(PoolCause.PERMISSION, "No.")
    scenario.annotate({"trainwarden.dev/keep": "true"}).run().annotate({"trainwarden.dev/keep": None})

    class EmptyKube:
        async def list(self, kind, fields=""):
            for body in ():
                yield body

    async def slow_check(machine):
        scenario.now = time.time() + 60
        scenario.observation = replace(scenario.observation, time=scenario.now, attempted=scenario.now)
        return refusal

    provider = Mock(inspect=AsyncMock(return_value=Inventory(1)), check=AsyncMock(side_effect=slow_check))
    context = Context(EmptyKube(), "", nodes={("", "a"): scenario.node})
    driver = PoolDriver(context, provider, Mock(read=scenario.snapshot), None, LocalDataTracker(context))
    plans = [plan async for plan in driver.run()]
    assert (provider.check.call_count, plans[-1].kept_on) == (1, {"a": "No."})


class RecordingKube:
    def __init__(self):
        self.evicted = []

    async def get(self, kind, key):
        return {"metadata": {"name": key[1]}}

    async def create(self, kind, body):
        return body

    async def request(self, method, path, body):
        self.evicted.append(body["metadata"]["name"])


@pytest.mark.parametrize(("unchanged", "evicted"), [(True, ["lab"]), (False, [])])
async def test_nothing_is_released_once_the_monitor_has_changed(unchanged, evicted):
    context = Context(RecordingKube(), "", pods=[pod_of("lab", "a", {NVIDIA: 1})])
    reclaimer = Reclaimer(context, Mock(monitor=lambda: unchanged))
    observation = replace(NOT_YET, pods={("team", "lab"): PodUse("lab", 0, PodGpus(idle_seconds=9000))})
    for now in (10_000, 11_000):
        async for _ in reclaimer.run(Reclaim(action="Release"), observation, now, dry_run=False):
            pass
    assert context.kube.evicted == evicted


async def test_a_deployment_that_shrinks_during_a_round_keeps_its_busy_replica():
    sizes = iter([3, 3, 3, 2])

    async def get(kind, key):
        spec = {"replicas": next(sizes)} if kind.name == "Deployment" else {}
        return {"metadata": {"name": key[1], "uid": "owner"}, "spec": spec}

    async def no_budgets(kind, namespace):
        for body in ():
            yield body

    kube = AsyncMock(get=get, list=no_budgets)
    pods = [pod_of(name, "a", {NVIDIA: 1}, owner="Deployment") for name in ("one", "two")]
    idle = {pod.meta.key: PodUse(pod.meta.uid, 0, PodGpus(idle_seconds=9000)) for pod in pods}
    reclaimer, observation = Reclaimer(Context(kube, "", pods=pods), Mock()), replace(NOT_YET, pods=idle)
    for now in (10_000, 11_000):
        async for _ in reclaimer.run(Reclaim(action="Release"), observation, now, dry_run=False):
            pass
    assert next(sizes, None) is None
    kube.patch.assert_not_called()


async def test_the_old_provider_does_not_serve_an_edited_pool_whose_provider_fails_to_open():
    old, new = (spec_of(nodeSelector={"pool": name}, pool=WEBHOOK) for name in ("old", "new"))
    monitor, provider = Resource(Meta("gpus"), new, GPUMonitorStatus()), AsyncMock()
    provider.inspect.side_effect = AssertionError("the old provider was asked")
    cache = MonitorCache(Context(AsyncMock(), ""), MagicMock(get=lambda key: monitor))
    providers = Mock(open=Mock(side_effect=[provider, RuntimeError, RuntimeError]))
    reconciler = MonitorReconciler(cache, providers, monitor, Subscription(old))
    for _ in range(2):
        with pytest.raises(RuntimeError):
            await reconciler.reconcile(new)
    assert provider.method_calls == []
