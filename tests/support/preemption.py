"""The stages of a preemption, as both sides see them, for jobs in a `Fleet`."""

from dev.host.waiting import holds, wait_for
from tests.support.fleets import LINGERING, let_go
from tests.support.jobs import message_of, name_of, pods_of, reasons, status_when
from tests.support.workers import run

GATE = {"name": "trainwarden.dev/preemption"}


def running(fleet, name, workers=1, gpus=8, priority=None, *, api=None, **spec):
    """Starts a job whose pods are slow to stop, and returns them."""
    fleet.submit(name, workers, gpus, priority, api=api, pod=LINGERING, **spec)
    return run(api or fleet.api, workers, name)


def preempts(api, name, *victims):
    """Waits until the job has recorded that it preempts exactly these TrainingJobs."""
    __tracebackhide__ = True
    record = status_when(api, lambda status: status["preemption"], name, timeout=60)["preemption"]
    assert sorted(record["victims"]) == sorted(victim["metadata"]["uid"] for victim in victims), record
    assert record["time"] and record["message"]
    return f"{record['message']} {message_of(api, 'Scheduled', 'Preempting', name)}"


def told_to_stop(api, pods):
    """Waits until they have been deleted, each with its whole grace period."""
    __tracebackhide__ = True
    for pod in pods:
        going = api.wait("Pod", name_of(pod), lambda now: now["metadata"]["deletionTimestamp"])
        assert going["metadata"]["deletionGracePeriodSeconds"] == pod["spec"]["terminationGracePeriodSeconds"]


def is_gated(api, name, workers):
    return [pod["spec"].get("schedulingGates") for pod in pods_of(api, name)] == [[GATE]] * workers


def go_one_by_one(api, pods, meanwhile=None):
    """`meanwhile` must hold for as long as any of them stays."""
    told_to_stop(api, pods)
    for pod in pods:
        if meanwhile:
            holds(meanwhile, seconds=0.5)
        let_go(api, pod)
        wait_for(lambda pod=pod: not api.get("Pod", name_of(pod)), what=f"{name_of(pod)} to go")


def was_preempted_once(api, name):
    """Returns what its history says about that."""
    __tracebackhide__ = True
    status = status_when(api, lambda status: status["history"], name)
    assert (reasons(status), status["attempt"], status["restarts"]) == (["Preempted"], 2, 0), status
    assert not status["history"][0]["charged"]
    assert evicted_by_the_scheduler(api) == []
    return status["history"][0]["message"]


def evicted_by_the_scheduler(api):
    told = [event["involvedObject"] for event in api.events() if event.get("reason") == "Preempted"]
    return sorted({each["name"] for each in told if each["kind"] == "Pod"})


def left_alone(api, name, pods, seconds=2, history=()):
    __tracebackhide__ = True

    def seen():
        status = api.get("TrainingJob", name)["status"]
        return status["phase"], reasons(status), [name_of(pod) for pod in pods_of(api, name)]

    holds(seen, lambda now: now == ("Running", [*history], [name_of(pod) for pod in pods]), seconds=seconds)
