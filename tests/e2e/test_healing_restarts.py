"""Restart in place with its barrier and fall-backs, and pods that are locked down or have no command."""

import re

import pytest

from dev.cluster.api import condition
from dev.host.waiting import wait_for
from dev.scenarios.catalog import ONLY_FROZEN
from dev.scenarios.runner import Trials
from dev.toolchain import images
from trainwarden.api.names import RESTART_ANNOTATION
from trainwarden.protocol import layout, stacks
from trainwarden.protocol.delivery import DIGEST_ANNOTATION


@pytest.fixture
def trials(cluster, api, operator):
    return Trials(cluster, api)


def ended(api, name):
    return api.wait("TrainingJob", name, lambda job: job["status"]["phase"] in ("Succeeded", "Failed"), 180)[
        "status"
    ]


def uids(trials, name):
    return [pod["metadata"]["uid"] for pod in trials.pods(name)]


def running(trials, name):
    trials.api.wait(
        "TrainingJob", name, lambda job: condition(job, "Progressing")["reason"] == "Advancing", 120
    )
    return uids(trials, name)


def moment(what, log):
    return float(re.search(rf"{what} at ([\d.]+)", log)[1])


def restart_events(api, name):
    return " ".join(event["message"] for event in api.events(name) if event["reason"] == "Restarting")


def test_no_worker_starts_again_until_every_process_of_every_worker_is_gone(trials, api):
    for name in ("crash", "request"):
        trials.submit(name, ["python", "/programs/restarts.py", "slow_to_stop", name], workers=2)
    pods = {name: running(trials, name) for name in ("crash", "request")}
    (trials.programs / "crash").touch()
    api.patch("TrainingJob", "request", {"metadata": {"annotations": {RESTART_ANNOTATION: "now"}}})

    for name, entry in (("crash", ("Crashed", 0, 7)), ("request", ("Requested", None, None))):
        status = ended(api, name)
        assert [(each["reason"], each.get("worker"), each.get("exitCode")) for each in status["history"]] == [
            entry
        ]
        assert (status["phase"], uids(trials, name)) == ("Succeeded", pods[name])
        logs = trials.logs(name)
        assert all("survivors: []" in log for log in logs), logs
        assert moment("saved", logs[1]) < min(moment("attempt 2", log) for log in logs)


def test_new_pods_are_made_when_a_restart_in_place_cannot_work(trials, api):
    crash_until = ["python", "/programs/restarts.py", "crash_until"]
    shared = {"spec": {"shareProcessNamespace": True}}
    trials.submit("not-init", [*crash_until, "2"], template=shared)
    trials.submit("nowhere", [*crash_until, "3"])
    trials.submit("recreate", [*crash_until, "2"], restarts={"strategy": "Recreate"})
    trials.submit("worker-ended", [*crash_until, "2"], workers=2)
    reasons = {
        "not-init": "in new pods, because the launcher is not PID 1",
        "nowhere": "Attempt 2 will run in place.*in new pods, "
        "because the last restart in place made no progress",
        "recreate": "Attempt 2 will run in new pods",
        "worker-ended": "in new pods.* because worker 1",
    }
    pods = {name: running(trials, name) for name in reasons if name != "worker-ended"}
    wait_for(lambda: trials.pods("worker-ended")[1]["status"]["phase"], lambda phase: phase == "Succeeded")
    pods["worker-ended"] = uids(trials, "worker-ended")
    (trials.programs / "crash").touch()

    for name, reason in reasons.items():
        assert ended(api, name)["phase"] == "Succeeded"
        assert re.search(reason, restart_events(api, name))
        assert not set(pods[name]) & set(uids(trials, name))


def test_a_locked_down_pod_heals_and_so_does_one_with_no_command(trials, api):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.patch("Namespace", api.namespace, {"metadata": {"labels": restricted}})
    locked = {
        "runAsNonRoot": True,
        "runAsUser": 1234,
        "readOnlyRootFilesystem": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    trainer = {"name": layout.TRAINER, "securityContext": locked}
    template = {"spec": {"containers": [trainer]}}
    hang = ["/usr/bin/python3", "/programs/faults.py", "endless_read"]
    trials.submit("locked", hang, stall=ONLY_FROZEN, template=template)
    trials.submit("unwrapped", [], args=hang, image=images.BASE, stall=ONLY_FROZEN, template=template)

    running(trials, "unwrapped")
    pod = trials.pods("unwrapped")[0]["metadata"]["name"]
    metrics = lambda: api.proxy(pod, layout.COLLECTOR_PORT, layout.METRICS_PATH)  # noqa: E731
    wait_for(metrics, lambda text: "\ntrainwarden_worker_steps_total 25\n" in text)

    status = ended(api, "locked")
    assert status["phase"] == "Succeeded"
    assert re.search(r"^Frozen.*faults.py:\d+ in endless_read", status["history"][0]["message"])
    assert stacks.parse(trials.logs("locked")[0], 1)
    status = ended(api, "unwrapped")
    assert (status["phase"], status["history"][0]["step"]) == ("Succeeded", 25)
    assert re.search(r"^Frozen.*faults.py:\d+ in endless_read", status["history"][0]["message"])
    assert "in new pods, because it has no command" in restart_events(api, "unwrapped")


@pytest.mark.long
def test_what_was_learned_and_the_direct_way_to_a_pod_outlast_the_operator(trials, api, operator):
    """The second attempt freezes as early as the first did, so only `timeout` may end it."""
    stall = {**ONLY_FROZEN, "timeout": "40s"}
    trials.submit("twice", ["python", "/programs/restarts.py", "freeze_twice"], stall=stall)
    api.wait("TrainingJob", "twice", lambda job: job["status"]["attempt"] == 2, 120)

    def digest():
        return trials.pods("twice")[0]["metadata"]["annotations"][DIGEST_ANNOTATION]

    old_digest = digest()
    operator.restart()
    wait_for(digest, lambda new: new != old_digest, what="the new operator's digest")
    first, second = ended(api, "twice")["history"]
    assert first["message"].startswith("Frozen") and second["message"].startswith("No progress for 40s")
