"""What the operator asks of a job that stops, and what it records of saves and resumes."""

from dataclasses import replace

import pytest

from tests.unit.job.fleets import gpu_node
from tests.unit.job.world import World
from trainwarden.api.job_spec import TrainingJobSpec
from trainwarden.api.job_status import Target
from trainwarden.api.meta import Meta
from trainwarden.manifests.pod import JobInputs, PodSettings, pod_template
from trainwarden.manifests.saving import Run
from trainwarden.model.cluster import Node, Taint
from trainwarden.protocol.saving import Checkpoint, Problem, Saving

ON_DEMAND = Saving(on_demand=True)
SAVED = Checkpoint("/checkpoints/out/checkpoint-50", 50, age=1, seconds=20)


def saving_job(saving=ON_DEMAND, **spec):
    return World(**{"checkpoints": {"claimName": "saves"}} | spec).settle().train(saving=saving)


def event_reasons(world):
    return [event.reason for event in world.events]


def test_a_requested_restart_waits_for_the_save_and_a_hung_or_crashed_job_is_not_waited_for():
    world = saving_job()
    world.ask_for_restart()
    assert {(each.grace, each.save_timeout) for each in world.settle().commands} == {(330, 300)}

    world = saving_job(stall={"action": "Alert"}).hang(3600)
    world.ask_for_restart()
    assert (world.settle().commands[-1].stop, world.commands[-1].save_timeout) == (1, 0)

    world = saving_job(restarts={"strategy": "Recreate"})
    world.workers[0].report(exit_code=1)
    assert [(each.stop, each.grace, each.save_timeout) for each in world.settle().commands] == [
        (1, 30, 0)
    ] * 2

    world = saving_job()
    world.edit(suspend=True)
    assert world.settle().commands == []


def test_a_request_is_one_save_and_its_answer_is_recorded_at_once():
    world = saving_job()
    assert world.condition("Saving").status == "True"
    world.annotate("trainwarden.dev/save")
    assert [each.save for each in world.settle().wait(5).commands] == [1, 1]
    status = world.train(1, saving=replace(ON_DEMAND, saved=SAVED, answered=1)).status
    assert (status.current.save_answered, status.checkpoints.step, status.checkpoints.path) == (
        1,
        50,
        SAVED.path,
    )
    assert status.checkpoints.last_save_time == world.now - 1

    world.train(1, saving=replace(ON_DEMAND, failure=Problem("VolumeFull", "It is full.")))
    assert (world.condition("Saving").reason, event_reasons(world).count("VolumeFull")) == ("VolumeFull", 1)
    assert world.status.checkpoints.step == 50


def test_a_plain_loop_cannot_be_asked_and_a_pod_cannot_invent_a_reason():
    world = saving_job(Saving(failure=Problem("not a reason", "text")))
    world.annotate("trainwarden.dev/save")
    assert (world.settle().commands, event_reasons(world)[-1], world.condition("Saving")) == (
        [],
        "CannotSave",
        None,
    )
    assert world.train(saving=Saving()).condition("Saving").reason == "LeftToScript"


def node_with(taint=None, labels=None, event="", deleted=None):
    body = {
        "metadata": {"name": "n1", "labels": labels or {}, "deletionTimestamp": deleted},
        "status": {
            "conditions": [{"type": "VMEventScheduled", "status": str(bool(event)), "message": event}]
        },
    }
    node = Node.from_body(body)
    taints = (Taint(taint, "", "NoSchedule"),) if taint else ()
    return replace(node, allocatable=gpu_node("n1").allocatable, ready=True, taints=taints)


SPOT = {"karpenter.sh/capacity-type": "spot"}


@pytest.mark.parametrize(
    ("node", "outcome"),
    [
        (node_with("cloud.google.com/impending-node-termination"), "moves"),
        (node_with(labels={"cloud.google.com/active-node-maintenance": "ONGOING"}), "moves"),
        (node_with(labels={"cloud.google.com/scheduled-maintenance-time": "1800000400"}), "saves"),
        (node_with(labels={"cloud.google.com/scheduled-maintenance-time": "1800090000"}), "nothing"),
        (node_with(event="Preempt Scheduled: Wed, 18 Jun 2025"), "moves"),
        (node_with(event="Reboot Scheduled"), "saves"),
        (node_with(event="Freeze Scheduled"), "nothing"),
        (node_with("aws-node-termination-handler/spot-itn"), "moves"),
        (node_with("aws-node-termination-handler/rebalance-recommendation"), "saves"),
        (node_with("karpenter.sh/disrupted", SPOT), "saves"),
        (node_with("karpenter.sh/disrupted", SPOT, deleted="2027-01-15T08:00:00Z"), "moves"),
        (node_with("node.kubernetes.io/unschedulable"), "nothing"),
    ],
)
def test_a_clouds_notice_moves_a_job_only_if_the_node_is_sure_to_go(node, outcome):
    world = saving_job()
    world.nodes["n1"] = node
    world.settle().train(10, saving=ON_DEMAND)
    moved = world.reasons == ["Disrupted"] and "n1" not in [each.pod.node for each in world.workers]
    assert (moved, world.status.current.save) == (outcome == "moves", int(outcome == "saves"))
    assert (world.status.attempt, world.status.restarts) == (1 + moved, 0)


@pytest.mark.parametrize(
    ("labels", "reason"),
    [({"cloud.google.com/gke-spot": "true"}, "SaveTooSlow"), (SPOT, "OnDemand"), ({}, "OnDemand")],
)
def test_a_save_that_would_not_fit_a_spot_nodes_warning_is_pointed_out(labels, reason):
    world = saving_job()
    world.nodes["n1"] = node_with(labels=labels)
    assert world.train(saving=replace(ON_DEMAND, saved=SAVED)).condition("Saving").reason == reason


@pytest.mark.parametrize(
    ("first", "second", "status", "reason"),
    [
        (Saving(saved=SAVED), Saving(resumed=SAVED), "True", "Resumed"),
        (Saving(saved=SAVED), Saving(), "False", "StartedOver"),
        (
            Saving(saved=SAVED),
            Saving(not_resumed=Problem("CommandChanged", "It did.")),
            "False",
            "CommandChanged",
        ),
        (Saving(), Saving(), "False", "NoCheckpoint"),
    ],
)
def test_resumed_says_whether_an_attempt_resumed_from_a_checkpoint(first, second, status, reason):
    world = saving_job(first)
    assert world.condition("Resumed") is None
    world.ask_for_restart()
    world.settle().train(saving=second).train(saving=second)
    assert (world.condition("Resumed").status, world.condition("Resumed").reason) == (status, reason)
    assert event_reasons(world).count(reason) == 1
    world.edit(runID="again")
    assert world.settle().train(saving=Saving()).condition("Resumed") is None
    assert world.status.checkpoints.path is None


def test_pods_on_a_lost_node_are_fenced_off_by_the_next_attempt_and_no_others():
    world = saving_job()
    world.edit(suspend=True)
    assert not world.settle().status.learned.stray_pods
    world = saving_job()
    world.nodes["n1"] = replace(world.nodes["n1"], ready=False)
    world.workers[1].silent = True
    assert (world.settle().reasons, world.status.learned.stray_pods) == (["NodeLost"], True)
    assert not world.train().status.learned.stray_pods


def pod_of(**fields):
    spec = {
        "image": "x",
        "command": ["python", "a.py"],
        "accelerators": [{"vendor": "CPU"}],
        "checkpoints": {"size": "1Gi"},
    }
    inputs = JobInputs(
        Meta("job", uid="0b1c2d3e-4f"), TrainingJobSpec.model_validate(spec | fields), PodSettings("ours"),
        Target(choice=0), "job-1", run=Run(100, 200),
    )  # fmt: skip
    return pod_template(inputs)["spec"]


def test_the_grace_period_is_sized_for_the_save_unless_the_template_has_its_own():
    assert pod_of()["terminationGracePeriodSeconds"] == 330
    assert pod_of(checkpoints={"size": "1Gi", "saveTimeout": "1m"})["terminationGracePeriodSeconds"] == 90
    assert (
        pod_of(template={"spec": {"terminationGracePeriodSeconds": 7}})["terminationGracePeriodSeconds"] == 7
    )
    assert "terminationGracePeriodSeconds" not in pod_of(checkpoints=None)


@pytest.mark.parametrize(
    ("script", "passed"),
    [
        ("python train.py", 'python train.py "$@"'),
        (
            "cd /code && pip install -e .\npython train.py --name 'a|b' 2>&1\n",
            "cd /code && pip install -e .\npython train.py --name 'a|b' 2>&1 \"$@\"",
        ),
        ('python train.py "$@" | tee log', 'python train.py "$@" | tee log'),
        ("python train.py | tee log", None),
        ("python train.py; python publish.py", None),
        ("python train.py # a remark", None),
        ("for a in 1 2; do python train.py; done", None),
    ],
)
def test_resume_arguments_reach_the_trainer_behind_a_shell_or_are_refused(script, passed):
    fields = {"command": ["/bin/bash", "-ec"], "args": [script], "restarts": {"resumeArgs": ["--resume"]}}
    if passed is None:
        with pytest.raises(ValueError, match=r'Put "\$@"'):
            pod_of(**fields)
    else:
        assert pod_of(**fields)["containers"][0]["args"] == [passed, "/bin/bash"]


@pytest.mark.parametrize("fields", [{"checkpoints": None}, {"collector": {"enabled": False}}])
def test_resume_arguments_that_could_never_be_given_are_refused(fields):
    with pytest.raises(ValueError, match="resumeArgs needs"):
        pod_of(restarts={"resumeArgs": ["--resume"]}, **fields)
