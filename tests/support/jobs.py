"""Builds TrainingJobs, and waits for what a user would look at."""

from dev.cluster.api import condition
from dev.host.waiting import wait_for


def training_job(name="job", *, labels=None, **spec):
    return {
        "apiVersion": "trainwarden.dev/v1alpha1",
        "kind": "TrainingJob",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {
            "image": "example.com/train:1",
            "command": ["python", "train.py"],
            "accelerators": [{"vendor": "CUDA"}],
            **spec,
        },
    }


def status_when(api, until, name="job", timeout=90):
    __tracebackhide__ = True
    return api.wait("TrainingJob", name, lambda job: until(job["status"]), timeout)["status"]


def in_phase(api, phase, name="job", timeout=90):
    __tracebackhide__ = True
    ends = {phase, "Succeeded", "Failed"}
    status = status_when(api, lambda status: status["phase"] in ends, name, timeout)
    assert status["phase"] == phase, status
    return status


def message_of(api, kind, reason, name="job", containing="", timeout=60):
    """Waits until the condition has this reason."""
    __tracebackhide__ = True
    found = wait_for(
        lambda: condition(api.get("TrainingJob", name), kind),
        lambda found: found["reason"] == reason and containing in found["message"],
        timeout,
        f"{kind} of {name} to be {reason}",
    )
    return found["message"]


def reasons(status):
    return [entry["reason"] for entry in status.get("history", [])]


def pods_of(api, name="job"):
    """By worker index, without those that are going."""
    pods = api.list("Pod", labels=f"trainwarden.dev/job={name}")
    staying = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    return sorted(
        staying, key=lambda pod: pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"]
    )


def bound_pods(api, count, name="job", of_job=None):
    __tracebackhide__ = True

    def bound():
        pods = [pod for pod in pods_of(api, name) if pod["spec"].get("nodeName")]
        return [pod for pod in pods if of_job in (None, pod["metadata"]["labels"]["job-name"])]

    return wait_for(bound, lambda pods: len(pods) == count, what=f"{count} pods of {name} to have nodes")


def name_of(obj):
    return obj["metadata"]["name"]
