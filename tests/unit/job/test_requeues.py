"""Which jobs are reconciled again after a change: all that it concerns, and no others."""

import itertools

import pytest

from trainwarden.api.names import JOB_LABEL, UID_LABEL
from trainwarden.controllers.context import Context
from trainwarden.controllers.job.cache import JobCache
from trainwarden.protocol.commands import ANNOTATION

FINISHED = {"completionTime": "2030-01-01T00:00:00Z"}


class Fleet:
    def __init__(self):
        self._requeued, self._versions = [], itertools.count(1)
        self.cache = JobCache(Context(None, "trainwarden"), lambda key: self._requeued.append(key[1]))

    def put(self, store, name, metadata=None, **body):
        """Returns the names of the jobs that this requeues."""
        self._requeued.clear()
        identity = {"name": name, "namespace": "a", "uid": name, "resourceVersion": str(next(self._versions))}
        store.put({"metadata": identity | (metadata or {}), **body})
        return sorted(set(self._requeued))

    def job(self, name, status=None, generation=1, **spec):
        spec = {"image": "x", "accelerators": [{"vendor": "CPU"}], **spec}
        requeued = self.put(
            self.cache.training_jobs, name, {"generation": generation}, spec=spec, status=status
        )
        assert self.cache.training_jobs.get(("a", name)).problem == ""
        return requeued

    def claim(self, name):
        return self.put(self.cache.claims, name, spec={"resources": {"requests": {"storage": "1Gi"}}})

    def pod(self, job, node="node", phase="Running", **annotations):
        metadata = {"labels": {JOB_LABEL: job, UID_LABEL: job}, "annotations": annotations}
        return self.put(
            self.cache.pods, f"{job}-0", metadata, spec={"nodeName": node}, status={"phase": phase}
        )


@pytest.fixture
def fleet():
    return Fleet()


def test_a_new_job_of_a_sweep_requeues_none_of_the_others(fleet):
    fleet.job("prepare")
    for name in "abc":
        assert fleet.job(name, dependsOn=["prepare"], checkpoints={"size": "1Gi"}) == [name]


def test_a_job_that_appears_or_finishes_requeues_those_that_wait_for_it(fleet):
    fleet.job("train", dependsOn=["prepare"])
    fleet.job("evaluate", data=[{"fromJob": "prepare", "mountPath": "/a"}])
    fleet.job("other", dependsOn=["something-else"])
    assert fleet.job("prepare") == ["evaluate", "prepare", "train"]
    assert fleet.job("prepare", {"attempt": 2}) == []
    assert fleet.job("prepare", FINISHED) == ["evaluate", "train"]


def test_closing_or_opening_a_circle_requeues_all_of_it(fleet):
    fleet.job("a", dependsOn=["b"])
    fleet.job("b", dependsOn=["c"])
    assert fleet.job("c", dependsOn=["a"]) == ["a", "b", "c"]
    assert fleet.job("c", generation=2) == ["a", "b", "c"]


def test_a_claim_requeues_only_the_jobs_that_mount_it(fleet):
    fleet.job("owner", FINISHED, checkpoints={"claimName": "saves"})
    fleet.job("heir", data=[{"fromJob": "owner", "mountPath": "/a"}])
    fleet.job("reader", data=[{"claimName": "saves", "mountPath": "/a"}])
    fleet.job("orphan", data=[{"fromJob": "deleted", "mountPath": "/a"}])
    fleet.job("other", checkpoints={"size": "1Gi"})
    assert fleet.claim("saves") == ["heir", "reader"]
    assert fleet.claim("other-checkpoints") == ["other"]
    assert fleet.claim("deleted-checkpoints") == ["orphan"]


def test_our_own_annotation_requeues_nothing_but_hides_no_other_change(fleet):
    fleet.job("job")
    assert fleet.pod("job") == ["job"]
    assert fleet.pod("job", **{ANNOTATION: "stop=1"}) == []
    assert fleet.pod("job", phase="Failed", **{ANNOTATION: "stop=2"}) == ["job"]
    assert fleet.pod("job", phase="Failed") == ["job"]


def test_a_job_is_under_way_from_its_first_pod_on_a_node_until_it_has_finished(fleet):
    def after(_change):
        return fleet.cache.is_under_way(("a", "job"))

    assert not after(fleet.job("job", {"phase": "Pending"}))
    assert not after(fleet.pod("job", node="", phase="Pending"))
    assert after(fleet.pod("job"))
    assert not after(fleet.cache.pods.remove(("a", "job-0"), "job-0"))
    assert after(fleet.job("job", {"phase": "Restarting"}))
    assert not after(fleet.job("job", {"phase": "Succeeded", **FINISHED}))
