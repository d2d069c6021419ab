"""The chart grants the operator what it calls and nothing else, by the API server's audit log."""

import json
from typing import NamedTuple

import yaml

from dev.cluster.operators import CHART, NAME
from dev.fakes import dra_devices
from dev.fakes.hardware import PowerWebhook
from dev.host.waiting import wait_for
from tests.support.dra import claim_spec, dra_object
from tests.support.jobs import bound_pods
from tests.support.monitor.objects import NOTEBOOKS, POOL, monitor, pod, pod_spec, pool_monitor, workload
from tests.support.workers import end, plain_job, run


class Right(NamedTuple):
    verb: str
    resource: str
    group: str
    only_at_home: bool = False  # in the operator's own namespace


# For a claim that appears between a look at the cache and the creation. No test can place it there.
ONLY_IN_A_RACE = {Right("get", "persistentvolumeclaims", "")}


def granted(api):
    objects = [each for each in yaml.safe_load_all(api.within(NAME).helm("template", NAME, CHART)) if each]
    named = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    return {
        Right(verb, resource, group, binding["kind"] == "RoleBinding")
        for binding in objects
        if {"kind": "ServiceAccount", "name": NAME, "namespace": NAME} in binding.get("subjects", [])
        for rule in named[binding["roleRef"]["kind"], binding["roleRef"]["name"]]["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for group in rule["apiGroups"]
    }


def called(audit_log, start):
    with audit_log.open() as log:
        log.seek(start)
        entries = [json.loads(line) for line in log if line.endswith("\n")]
    return {
        Right(
            entry["verb"],
            "/".join(filter(None, (target["resource"], target.get("subresource")))),
            target.get("apiGroup", ""),
            target.get("namespace") == NAME,
        )
        for entry in entries
        if (target := entry.get("objectRef"))
    }


def test_nothing_is_missing_and_nothing_is_spare(request, api, control_plane, prometheus, gpus):
    start = control_plane.audit_log.stat().st_size
    request.getfixturevalue("operator")
    rights = granted(api) - ONLY_IN_A_RACE
    if not dra_devices.SERVED:
        rights = without_dra(rights)
    with PowerWebhook(lambda *_: None) as power:
        give_monitors_every_kind_of_work(api, control_plane, prometheus, gpus, power)
        give_jobs_every_kind_of_work(api, control_plane)
        if dra_devices.SERVED:
            give_a_job_dra_devices(api, control_plane)
        wait_for(
            lambda: rights - called(control_plane.audit_log, start),
            lambda spare: not spare,
            what="each right to be used. Take these from the chart, or add work that needs them",
        )
    calls = called(control_plane.audit_log, start) - ONLY_IN_A_RACE
    assert (calls if dra_devices.SERVED else without_dra(calls)) == rights


def without_dra(rights):
    return {right for right in rights if right.group != "resource.k8s.io"}


def give_a_job_dra_devices(api, control_plane):
    control_plane.add_dra_node("for-claims", dra_devices.nvidia_gpus(2), {"for": "claims"})
    api.apply(dra_object("ResourceClaimTemplate", "no-template-1", {"spec": claim_spec()}))
    for name in ("claiming", "no-template"):
        api.apply(plain_job(name, accelerators=[{"vendor": "CUDA", "nodeSelector": {"for": "claims"}}]))
    end(api, *run(api, name="claiming"))


def give_jobs_every_kind_of_work(api, control_plane):
    control_plane.add_node("for-jobs", labels={"for": "jobs"})

    def apply(name, **spec):
        api.apply(plain_job(name, accelerators=[{"vendor": "CUDA", "nodeSelector": {"for": "jobs"}}], **spec))

    service = {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}]}}
    api.apply(service | {"metadata": {"name": "no-service-workers"}})
    spec = {"suspend": True, "template": {"spec": pod_spec(restartPolicy="Never")}}
    api.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "no-job-1"}, "spec": spec})
    apply("no-service")
    apply("no-job")
    apply("saving", checkpoints={"size": "1Gi"})
    apply("failing", workers=2, restarts={"limit": 0}, deletePodsAfter="2s")
    apply("evicted", labels={"kueue.x-k8s.io/queue-name": "research"})

    end(api, run(api, 2, "failing")[0], 1)
    api.wait("Job", "evicted-1")
    api.patch("Job", "evicted-1", {"spec": {"suspend": False}})
    run(api, name="evicted")
    api.patch("Job", "evicted-1", {"spec": {"suspend": True}})

    control_plane.add_node("doomed", "ROCm")
    api.apply(
        plain_job("stranded", accelerators=[{"vendor": "ROCm"}], pod={"terminationGracePeriodSeconds": 600})
    )
    bound_pods(api, 1, "stranded")
    api.delete("Node", "doomed")


def give_monitors_every_kind_of_work(api, control_plane, prometheus, gpus, power):
    control_plane.add_node("empty", gpus=1, labels=POOL)
    control_plane.add_node("held", labels={"for": "idlers"})
    gpus.set("held", utilization=0)
    api.apply(NOTEBOOKS)
    notebook = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "metadata": {"name": "lab"}, "spec": {}}
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "name": "lab", "controller": True}
    owner["uid"] = api.apply(notebook)["metadata"]["uid"]
    api.apply(pod("lab", 1, {"ownerReferences": [owner]}, nodeName="held"))
    api.apply(pod("bare", 1, nodeName="held"))
    for kind in ("Deployment", "ReplicaSet", "StatefulSet"):
        api.apply(workload(kind, kind.lower(), 1, nodeName="held"))
    for each in wait_for(lambda: api.list("Pod"), lambda pods: len(pods) == 5):
        api.patch("Pod", each["metadata"]["name"], {"status": {"phase": "Running"}}, "status")

    reclaim = {"after": "3s", "warnBefore": "1s", "action": "Release"}
    api.apply(monitor(prometheus.url, "reclaim", nodeSelector={"for": "idlers"}, reclaim=reclaim))
    api.apply(pool_monitor(prometheus.url, power.url))
    login = {"url": prometheus.url, "token": {"name": "absent", "key": "token"}}
    api.apply(monitor(prometheus.url, "login", nodeSelector={"for": "nothing"}, prometheus=login))
