"""The order of one pass's requests, and what the controller does when one of them fails."""

import copy
import itertools

import pytest

from trainwarden.api.names import INDEX_LABEL, JOB_NAME_LABEL
from trainwarden.clients.kube import ApiError
from trainwarden.controllers.context import Context
from trainwarden.controllers.job.controller import JobController
from trainwarden.manifests.pod import PodSettings

KEY = ("team", "job")
SPEC = {"image": "x", "workers": 2, "accelerators": [{"vendor": "CPU"}], "collector": {"enabled": False}}
PLACEMENT = {"jobName": "job-1", "target": {"choice": 0}, "workers": 2, "collector": False}
SCHEDULING = {
    "type": "Scheduled",
    "status": "False",
    "reason": "Scheduling",
    "message": "",
    "lastTransitionTime": "2020-01-01T00:00:00Z",
}


class FakeServer:
    """A controller, and a fake API server with a job that has been placed but has no children yet."""

    def __init__(self):
        self.requests, self.errors, self.objects, self._versions = [], {}, {}, itertools.count(1)
        context = Context(self, "trainwarden")
        self.controller = JobController(context, PodSettings("operator"), ("127.0.0.1", 0))
        self.stores = {
            each.kind.name: each for each in (context.nodes, context.pods, *self.controller.stores)
        }
        ready = {"conditions": [{"type": "Ready", "status": "True"}]}
        context.nodes.put(self.save("Node", {"metadata": {"name": "node"}, "status": ready}))
        body = self.save("TrainingJob", {"metadata": {"name": "job", "namespace": "team"}, "spec": SPEC})
        self.stores["TrainingJob"].put(body)
        status = {"placement": PLACEMENT | {"shape": self.job.spec.pod_digest}, "conditions": [SCHEDULING]}
        self.stores["TrainingJob"].put(self.save("TrainingJob", body | {"status": status}))

    @property
    def job(self):
        return self.stores["TrainingJob"].get(KEY)

    async def reconcile(self):
        self.requests.clear()
        return await self.controller._reconcile(KEY)

    async def start(self):
        await self.reconcile()
        template = self.objects["Job", "job-1"]["spec"]["template"]
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "job-1", "uid": "job-1", "controller": True}
        for index in "01":
            labels = template["metadata"]["labels"] | {INDEX_LABEL: index, JOB_NAME_LABEL: "job-1"}
            metadata = {"name": f"job-1-{index}-x", "namespace": "team", "labels": labels}
            pod = {
                "metadata": metadata | {"ownerReferences": [owner]},
                "spec": template["spec"] | {"nodeName": "node"},
                "status": pod_status("Running", running={"startedAt": "2030-01-01T00:00:00Z"}),
            }
            self.stores["Pod"].put(self.save("Pod", pod))
        await self.reconcile()
        assert self.job.status.phase == "Running"

    def crash(self, name):
        crashed = self.objects["Pod", name] | {"status": pod_status("Failed", terminated={"exitCode": 7})}
        self.stores["Pod"].put(self.save("Pod", crashed))

    def save(self, kind, body):
        body = copy.deepcopy(body)
        name = body["metadata"]["name"]
        body["metadata"] |= {"uid": name, "resourceVersion": str(next(self._versions))}
        body["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
        self.objects[kind, name] = body
        return body

    def _request(self, request):
        self.requests.append(request)
        if status := self.errors.get(request):
            raise ApiError(status, "refused")

    async def replace_status(self, kind, key, version, status):
        self._request("status")
        return self.save(kind.name, self.objects[kind.name, key[1]] | {"status": status})

    async def create(self, kind, body):
        self._request(body["reason"] if kind.name == "Event" else f"create {kind.name}")
        return self.save(kind.name, body)

    async def get(self, kind, key):
        self._request(f"get {kind.name}")
        return self.objects.get((kind.name, key[1]))

    async def delete(self, kind, key, uid, grace):
        self._request(f"delete {kind.name}")

    async def stream(self, path, query):
        yield b"the last line\n"

    async def list(self, kind, namespace, **selectors):
        self._request(f"list {kind.name}")
        for (stored, _), body in list(self.objects.items()):
            if stored == kind.name and "involvedObject" not in body:
                yield body


def pod_status(phase, **state):
    return {"phase": phase, "containerStatuses": [{"name": "trainer", "state": state}]}


@pytest.fixture
async def server():
    return FakeServer()


async def test_the_status_is_written_before_the_service_and_then_the_job_are_created(server):
    await server.reconcile()
    assert server.requests == ["status", "create Service", "create Job"]


async def test_nothing_is_done_if_the_status_cannot_be_written(server):
    await server.start()
    server.crash("job-1-1-x")
    server.errors["status"] = 409
    with pytest.raises(ApiError):
        await server.reconcile()
    assert server.requests == ["get Job", "get Pod", "get Pod", "status"]


async def test_a_refused_child_is_reported_once_and_then_retried_slowly(server):
    server.errors["create Service"] = 403
    assert [await server.reconcile(), await server.reconcile()] == [0, 15]
    assert server.requests == ["status", "create Service", "CreationRefused"]
    server.errors.clear()
    assert await server.reconcile() == 0
    assert server.requests[-2:] == ["create Service", "create Job"]


async def test_a_failed_deletion_loses_no_event_and_is_retried(server):
    await server.start()
    server.crash("job-1-1-x")
    server.errors["delete Job"] = 500
    with pytest.raises(ApiError):
        await server.reconcile()
    writes = [each for each in server.requests if not each.startswith("get") and each != "create Secret"]
    assert writes == ["status", "delete Job", "Crashed", "Restarting"]
    assert server.job.status.history[0].message.endswith("the last line")
    server.errors.clear()
    await server.reconcile()
    assert "delete Job" in server.requests
    assert server.job.status.restarts == 1


async def test_a_crash_is_not_charged_if_a_deletion_that_the_cache_has_missed_explains_it(server):
    await server.start()
    server.crash("job-1-1-x")
    del server.objects["Pod", "job-1-0-x"]
    await server.reconcile()
    assert [(each.reason, each.charged) for each in server.job.status.history] == [("Disrupted", False)]


async def test_events_are_read_to_tell_whether_a_pod_that_is_gone_had_finished(server):
    await server.start()
    server.save("Job", server.objects["Job", "job-1"] | {"status": {"completedIndexes": "0"}})
    server.stores["Pod"].remove(("team", "job-1-0-x"), "job-1-0-x")
    del server.objects["Pod", "job-1-0-x"]
    await server.reconcile()
    assert server.requests[:3] == ["get Job", "list Pod", "list Event"]
    assert (server.job.status.current.succeeded_workers, server.job.status.history) == ([0], [])
