"""What is read before an attempt of a large job is ended."""

from collections import Counter

import pytest

from tests.unit.job.fleets import gpu_node
from tests.unit.job.world import World
from trainwarden.api.names import JOB_LABEL, UID_LABEL
from trainwarden.api.trainingjob import parse_training_job
from trainwarden.controllers.context import Context
from trainwarden.controllers.job import failure_reader
from trainwarden.controllers.job.cache import JobCache
from trainwarden.decisions.job.actions import DumpStacks, StartWorker, StopWorker, WorkerCommand
from trainwarden.protocol.waits import RankWait, WaitKind

WORKERS = 100


def large_job(**spec):
    world = World(workers=WORKERS, **spec)
    world.nodes = {f"n{number}": gpu_node(f"n{number}") for number in range(WORKERS)}
    return world.settle().train()


def before_the_restart(world):
    """The snapshot of the pass that asks for the logs."""
    for _ in range(5):
        snapshot = world._snapshot()
        world.reconcile()
        world.run_cluster()
        if world.status.history:
            return snapshot
    raise AssertionError("the attempt has not ended")


class Logs:
    def __init__(self):
        self.read = []

    async def stream(self, path, query):
        self.read.append(int(path.split("/")[-2].split("-")[2]))
        yield b"a line\n"


async def test_the_worker_that_the_others_wait_for_is_read_however_little_time_there_is(monkeypatch):
    world, logs = large_job(), Logs()
    world.now += 3600
    for member in world.workers:
        kind = WaitKind.COMPUTING if member.index == 90 else WaitKind.PEERS
        member.report(age=4000, quiet=3600, waits=(RankWait((member.index,), kind, seconds=3600),))
    monkeypatch.setattr(failure_reader, "_LOG_SECONDS", -1)
    details = await failure_reader.read_failure_details(logs, before_the_restart(world))
    assert (logs.read[0], len(details.logs)) == (90, 64)


async def test_of_many_crashed_workers_the_first_is_read_first_and_with_time_all_are(monkeypatch):
    world, logs = large_job(), Logs()
    for member in world.workers[1:]:
        member.report(exit_code=1, exit_age=5 if member.index == 90 else 1)
    monkeypatch.setattr(failure_reader, "_LOG_SECONDS", 600)
    details = await failure_reader.read_failure_details(logs, before_the_restart(world))
    assert (logs.read[0], sorted(details.logs)) == (90, list(range(1, WORKERS)))


def test_a_suspect_from_only_some_stacks_is_reported_as_such():
    world = large_job()
    for index in range(64):
        activity = "in its own code" if index == 7 else "waiting for other ranks"
        world.logs[index] = f"[trainwarden] dump 1: rank {index} (pid 9, parent 1) is {activity}\n"
    (entry,) = world.hang(3600).status.history
    assert entry.worker == 7
    assert "there was time to read 64 of 100 workers' stacks" in entry.message


def hang_with_one_late_rank(world, **late):
    waits = [RankWait(kind=WaitKind.PEERS, detail="waiting", place="train.py:12")] * WORKERS
    waits[90] = RankWait(**{"kind": WaitKind.COMPUTING, "detail": "computing", "place": "train.py:9"} | late)
    world.hang(3600, waits=waits)
    return [each for each in world.actions if isinstance(each, WorkerCommand) and each.worker.index == 0]


def test_if_every_rank_says_where_it_waits_the_stacks_are_dumped_by_the_stop():
    stop, start = hang_with_one_late_rank(world := large_job())
    assert (type(stop), stop.command.dump, type(start)) == (StopWorker, 1, StartWorker)
    (entry,) = world.status.history
    assert (entry.reason, entry.worker, world.status.restarts) == ("Stalled", 90, 1)
    assert "rank 90 is computing at train.py:9" in entry.message


@pytest.mark.parametrize(
    ("spec", "late"),
    [
        ({}, {"place": ""}),
        ({}, {"kind": WaitKind.HOLDING_GIL}),
        ({"restarts": {"strategy": "Recreate"}}, {}),
        ({"restarts": {"limit": 0}}, {}),
        ({"stall": {"action": "Alert"}}, {}),
    ],
)
def test_stacks_come_first_if_a_line_is_unsure_or_no_stop_would_dump_them(spec, late):
    assert type(hang_with_one_late_rank(large_job(**spec), **late)[0]) is DumpStacks


class Pods:
    """An API server with the pods of one job."""

    def __init__(self):
        self.bodies, self.fetched = {f"pod-{number}": self.pod(number) for number in range(WORKERS)}, []

    def pod(self, number, version=1, phase="Running"):
        labels = {JOB_LABEL: "job", UID_LABEL: "job"}
        identity = {"name": f"pod-{number}", "uid": f"pod-{number}", "resourceVersion": str(version)}
        metadata = identity | {"namespace": "team", "labels": labels}
        return {"metadata": metadata, "spec": {}, "status": {"phase": phase}}

    async def get(self, kind, key):
        self.fetched.append(key[1])
        return self.bodies.get(key[1])

    async def list(self, kind, namespace, labels, only_metadata=False):
        for body in self.bodies.values():
            self.fetched += [] if only_metadata else [body["metadata"]["name"]]
            yield {"metadata": body["metadata"]} if only_metadata else body


@pytest.mark.parametrize(("changed", "fetched"), [(2, 2), (40, WORKERS - 1)])
async def test_the_cache_catches_up_and_whole_pods_are_listed_only_if_many_have_changed(changed, fetched):
    server = Pods()
    cache = JobCache(Context(server, "trainwarden"), lambda _: None)
    for body in server.bodies.values():
        cache.pods.put(body)
    server.bodies |= {f"pod-{number}": server.pod(number, 2, "Failed") for number in range(changed)}
    del server.bodies["pod-99"]
    placement = {
        "jobName": "job-1",
        "target": {"choice": 0},
        "workers": WORKERS,
        "shape": "",
        "collector": True,
    }
    metadata = {"name": "job", "namespace": "team", "uid": "job"}
    job = parse_training_job({"metadata": metadata, "status": {"placement": placement}})
    await failure_reader.refresh_cache(server, cache, job)
    assert Counter(pod.phase for pod in cache.pods) == {"Failed": changed, "Running": WORKERS - 1 - changed}
    assert sum(name.startswith("pod-") for name in server.fetched) == fetched
