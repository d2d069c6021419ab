"""Field types, the cache and the collector client."""

import asyncio
import contextlib
import json
from dataclasses import replace

import pytest
from aiohttp import web

from trainwarden.api.base import Duration, format_duration, parse_quantity, printable
from trainwarden.api.job_status import Progress
from trainwarden.api.meta import Meta
from trainwarden.api.names import NODES, SERVICES, TRAINING_JOBS
from trainwarden.api.trainingjob import parse_training_job
from trainwarden.api.updating import updated
from trainwarden.clients.collectors import Collectors
from trainwarden.decisions.scheduling import copies_that_fit
from trainwarden.model.children import Service
from trainwarden.model.cluster import Node, Pod, pod_requests
from trainwarden.protocol.layout import COLLECTOR_PORT
from trainwarden.protocol.state import WorkerState
from trainwarden.runtime.store import Store


def test_durations():
    assert [Duration(text).seconds for text in ("90s", "1h30m", "2d", "0h5m")] == [90, 5400, 172800, 300]
    assert [format_duration(seconds) for seconds in (0, 59.6, 5400, 86461)] == ["0s", "1m", "1h30m", "1d"]
    for text in ("600", "0s", "1.5h", "-1s", "1H", ""):
        with pytest.raises(ValueError, match="with a unit"):
            Duration(text)


def test_quantities():
    assert [parse_quantity(text) for text in ("500m", "2Ki", "1e3", "1E", 8)] == [0.5, 2048, 1000, 1e18, 8]
    for text in ("16GB", "nan", "inf", ""):
        with pytest.raises(ValueError, match="not a quantity"):
            parse_quantity(text)
    # Any pod may ask for this much, and its node must still be understood.
    assert parse_quantity("1e999") == parse_quantity("9" * 400) == 1e30
    assert copies_that_fit({"cpu": 5e-324}, {"cpu": 64}, at_most=3) == 3


def test_a_pods_requests_are_counted_as_the_scheduler_does():
    def container(gpus, **more):
        return {"resources": {"limits": {"nvidia.com/gpu": gpus}}, **more}

    sidecar = container(1, restartPolicy="Always")
    assert pod_requests({"initContainers": [sidecar, container(4)], "containers": [container(2)]}) == {
        "nvidia.com/gpu": 5
    }


def test_a_tenants_text_is_bounded_and_inert():
    assert printable("\x1b[2Jred\x07\u202e\nnext") == "red  \nnext"
    assert printable("x" * 99, 10) == "xxxxxxx..."


def test_the_cache_never_goes_back_in_time():
    def node(version, cordoned):
        return {
            "metadata": {"name": "n", "uid": "u", "resourceVersion": version},
            "spec": {"unschedulable": cordoned},
        }

    store, changes = Store(NODES, Node.from_body), []
    cordoned = store.index(lambda node: node.unschedulable)
    store.subscribe(lambda _, new: changes.append(new and new.unschedulable))
    for body in (node("10", True), node("9", False), node("11", True)):
        store.put(body)
    assert [each.meta.version for each in cordoned(True)] == ["11"]
    store.remove(("", "n"), "u")
    store.put(node("12", False))
    assert (changes, len(store), cordoned(True)) == ([True, None], 0, [])


def test_a_new_list_drops_what_it_lacks_but_not_what_we_wrote_since():
    store = Store(SERVICES, Service.from_body)
    for namespace, name, version in [
        ("a", "listed", 1),
        ("a", "gone", 2),
        ("a", "new", 11),
        ("b", "other", 3),
    ]:
        meta = {"namespace": namespace, "name": name, "uid": name, "resourceVersion": str(version)}
        store.put({"metadata": meta})
    store.keep_only({"listed"}, "a", "10")
    assert [each.meta.name for each in store] == ["listed", "new", "other"]
    store.keep_only({"listed"}, "", "11")
    assert [each.meta.name for each in store] == ["listed"]


def test_a_spec_is_read_again_only_if_it_or_its_applied_manifest_changed():
    store = Store(TRAINING_JOBS, parse_training_job, revise=parse_training_job)

    def put(version, generation, image, uid="u", **applied):
        spec = {"image": image, "accelerators": [{"vendor": "CPU"}]}
        manifest = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"spec": applied})}
        meta = {"name": "a", "uid": uid, "resourceVersion": str(version), "generation": generation}
        store.put(
            {"metadata": meta | {"annotations": manifest}, "spec": spec, "status": {"attempt": version}}
        )
        return store.get(("", "a"))

    first, written = put(1, 1, "one"), put(2, 1, "one")
    assert (written.spec is first.spec, written.status.attempt) == (True, 2)
    assert put(3, 2, "two").spec.image == "two"
    assert "did you mean workers" in put(4, 2, "two", wokers=2).problem
    assert put(5, 2, "two").spec.image == "two"
    assert put(6, 2, "three", uid="another").spec.image == "three"


def test_a_copy_of_a_model_changes_no_other():
    one, other = Progress(step=1), Progress(step=2)
    assert updated(one, loss=0.5).model_fields_set == {"step", "loss"}
    assert one.model_fields_set == other.model_fields_set == {"step"}


async def test_only_a_small_prompt_reply_from_the_right_pod_is_believed():
    good = WorkerState(pod_uid="uid", steps=7)

    async def never():
        await asyncio.Event().wait()

    replies = [
        lambda: web.Response(body=good.encode()),
        lambda: web.Response(body=replace(good, pod_uid="other").encode()),
        lambda: web.Response(body=b" " * 2**20),
        lambda: web.Response(body=b'{"version": 1, "quiet": -1}'),
        lambda: web.Response(status=302, headers={"Location": "/elsewhere"}),
        None,
    ]
    addresses = [f"127.77.0.{number + 1}" for number in range(len(replies))]

    async def handle(request):
        reply = replies[addresses.index(request.host.partition(":")[0])]
        return reply() if reply else await never()

    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True))
    await runner.setup()
    for address in addresses:
        await web.TCPSite(runner, address, COLLECTOR_PORT).start()
    collectors = Collectors(0, print)
    listening = asyncio.create_task(collectors.listen("127.0.0.1"))
    answers = await collectors.get_states(
        [Pod(Meta("pod", uid="uid"), ip=address) for address in addresses], "job"
    )
    listening.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await listening
    await collectors.aclose()
    await runner.cleanup()
    assert answers[0] == good
    causes = ["another pod", "over 16384 bytes", "out of range", "HTTP 302", "timed out"]
    assert [cause in answer for cause, answer in zip(causes, answers[1:], strict=True)] == [True] * 5
