"""The fault lab's manifests, in real pods under the real operator."""

import shutil
import time

import pytest
import yaml

from dev import REPO
from dev.host.waiting import wait_for
from tests.support.jobs import name_of, pods_of, status_when
from trainwarden.protocol import layout, measurements, profiles, requests

LAB = REPO / "examples/fault-lab"


@pytest.fixture
def submit(api, cluster, operator):
    shutil.copy(LAB / "train.py", cluster.claim(api, "fault-lab"))

    def submit(name, **spec):
        jobs = yaml.safe_load_all((LAB / "jobs.yaml").read_text())
        [job] = [job for job in jobs if name_of(job) == name]
        fields = cluster.environment(api, "pytorch")
        fields["data"] += job["spec"]["data"]
        job["spec"] |= {**fields, **spec}
        api.apply(job)

    return submit


def diagnosed(api, name, cause):
    return status_when(api, lambda status: status["diagnosis"]["cause"] == cause, name, 240)


def test_a_deadlock_reaches_the_status_and_a_profile_shows_it(api, submit):
    command = ["python", "/lab/train.py", "--fault=deadlock", "--from-step=30"]
    submit("deadlock", command=command, stall={"action": "Alert", "timeout": "12s"})
    status = diagnosed(api, "deadlock", "Deadlock")
    assert status["diagnosis"]["worker"] == 1 and "waits for worker 1 on " in status["diagnosis"]["message"]

    pod = name_of(pods_of(api, "deadlock")[0])
    report = measurements.MeasurementReport.decode(
        api.proxy(pod, layout.COLLECTOR_PORT, measurements.PATH).encode()
    )
    assert {"/lab", "/checkpoints"} <= {volume.path for volume in report.recent.volumes}
    number = requests.number_at(time.time())
    request = requests.PodRequest(profile=number, seconds=1).encode()
    api.patch("Pod", pod, {"metadata": {"annotations": {requests.ANNOTATION: request}}})
    log = wait_for(lambda: api.logs(pod, "trainer"), lambda log: requests.is_answered(log, "profile", number))
    [profile] = profiles.parse(log, number)
    assert profile.share(profiles.ProfilePhase.COMMUNICATION) > 0.5


@pytest.mark.long
def test_a_straggler_is_named_and_nothing_is_restarted(api, submit):
    submit("straggler")
    status = diagnosed(api, "straggler", "Straggler")
    assert (status["diagnosis"]["worker"], status["attempt"], status["phase"]) == (1, 1, "Running")
