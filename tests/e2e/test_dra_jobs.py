"""Jobs on DRA devices, with the real scheduler and kubelets. The drivers are stand-ins."""

import pytest

from dev.fakes.dra_devices import amd_gpus, nvidia_gpus, nvlink_channels
from dev.host.waiting import wait_for
from dev.scenarios.runner import Trials
from dev.toolchain.images import BASE
from tests.support.dra import all_gone, claim_of, devices_of
from tests.support.jobs import in_phase, name_of, pods_of, reasons, status_when, training_job
from tests.support.monitor.objects import pod


def uids(objects):
    return {each["metadata"]["uid"] for each in objects}


def sleeper(name, **spec):
    return training_job(name, image=BASE, command=["sleep", "3600"], **spec)


def test_a_job_trains_is_healed_both_ways_and_leaves_no_claim(api, cluster, operator):
    """It needs every device, so new pods can start only if the old ones' claims are released."""
    for node in cluster.nodes.values():
        node.use_dra(nvidia_gpus(1) + nvlink_channels())
    trials = Trials(cluster, api)
    spec = {"accelerators": [{"vendor": "CUDA", "models": ["H100"]}], "workers": 2}
    trials.submit("job", ["python", "/programs/three_attempts.py"], **spec)

    def prepared():
        return set().union(*(node.drivers.prepared() for node in cluster.nodes.values()))

    def trains(attempt):
        status_when(
            api, lambda status: (status["attempt"], status["reason"]) == (attempt, "Advancing"), timeout=180
        )
        return pods_of(api)

    first = trains(1)
    claims = uids(claim_of(api, worker) for worker in first)
    assert devices_of(api, *first) == ["gpu-0", "gpu-0"]
    assert prepared() == claims

    (trials.programs / "crash").touch()
    assert uids(trains(2)) == uids(first)
    assert uids(api.list("ResourceClaim")) == prepared() == claims

    api.evict(name_of(first[1]))
    assert reasons(in_phase(api, "Succeeded", timeout=180)) == ["Crashed", "Disrupted"]
    last = pods_of(api)
    assert not uids(last) & uids(first)
    assert [len(worker["status"]["resourceClaimStatuses"]) for worker in last] == [1, 1]
    assert ["finished at" in log for log in trials.logs("job")] == [True, True]
    all_gone(api, "ResourceClaim", "ResourceClaimTemplate")
    wait_for(prepared, lambda left: not left)


@pytest.mark.long
def test_a_job_that_is_suspended_deleted_or_cleaned_up_leaves_nothing(api, cluster, operator):
    cluster.rocm.use_dra(amd_gpus(3))
    rocm = [{"vendor": "ROCm"}]
    for name in ("suspended", "deleted"):
        api.apply(sleeper(name, accelerators=rocm))
    api.apply(training_job("ended", image=BASE, command=["true"], accelerators=rocm, deletePodsAfter="1s"))
    for name, phase in (("suspended", "Running"), ("deleted", "Running"), ("ended", "Succeeded")):
        in_phase(api, phase, name)
    api.patch("TrainingJob", "suspended", {"spec": {"suspend": True}})
    api.delete("TrainingJob", "deleted")
    all_gone(api, "ResourceClaim", "ResourceClaimTemplate")
    wait_for(cluster.rocm.drivers.prepared, lambda left: not left)

    api.patch("TrainingJob", "suspended", {"spec": {"suspend": False}})
    in_phase(api, "Running", "suspended")
    assert len(devices_of(api, *pods_of(api, "suspended"))) == 1


@pytest.mark.long
def test_a_job_falls_back_from_a_full_device_plugin_node(api, cluster, operator):
    plugin, dra = cluster.cuda, cluster.rocm
    plugin.advertise(2)
    dra.use_dra(nvidia_gpus(2))
    api.apply(pod("notebook", 2))
    api.wait("Pod", "notebook", lambda now: now["status"]["phase"] == "Running")

    api.apply(sleeper("first", gpusPerWorker=2))
    assert in_phase(api, "Running", "first")["attempt"] == 1
    [worker] = pods_of(api, "first")
    assert (worker["spec"]["nodeName"], devices_of(api, worker)) == (dra.name, ["gpu-0", "gpu-1"])

    api.apply(sleeper("second", gpusPerWorker=2))
    api.delete("Pod", "notebook")
    in_phase(api, "Running", "second")
    [worker] = pods_of(api, "second")
    assert (worker["spec"]["nodeName"], worker["spec"].get("resourceClaims")) == (plugin.name, None)
