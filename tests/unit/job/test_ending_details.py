"""An attempt's history entry has the real cause and the real time of its end."""

from dataclasses import replace

import pytest

from tests.unit.job.world import START, training
from trainwarden.decisions.job.crash_logs import exception_in
from trainwarden.model.cluster import Container
from trainwarden.protocol.saving import Saving


@pytest.mark.parametrize(
    ("disruption", "is_charged"),
    [
        ('Evicted: Usage of EmptyDir volume "scratch" exceeds the limit "1Gi".', True),
        ("Evicted: Pod ephemeral local storage usage exceeds the total limit of containers 1Gi.", True),
        ('Evicted: Container trainer exceeded its local ephemeral storage limit "1Gi".', True),
        ("DeadlineExceeded: Pod was active on the node longer than the specified deadline", True),
        ("TerminationByKubelet: The node was low on resource: ephemeral-storage.", False),
    ],
)
def test_an_eviction_is_charged_if_the_pod_caused_it(disruption, is_charged):
    world = training()
    world.workers[1].change(containers=(Container("trainer", exit_code=143),))
    world.workers[1].state = None
    assert world.settle().reasons == []
    world.workers[1].change(phase="Failed", disruption=disruption)
    [entry] = world.wait(1).status.history
    assert (entry.reason, entry.charged) == ("Crashed" if is_charged else "Disrupted", is_charged)


@pytest.mark.parametrize(
    ("saving", "away", "phase"),
    [(Saving(), 9000, "Succeeded"), (None, 60, "Succeeded"), (None, 9000, "Running")],
)
def test_exit_code_0_of_a_pod_that_is_gone_needs_the_launcher_or_a_recent_end(saving, away, phase):
    world = training(workers=1).train(saving=saving)
    world.child, world.members = replace(world.child, completed=frozenset({0}), completion_time=world.now), []
    assert world.wait(away).status.phase == phase


@pytest.mark.parametrize("is_gone", [False, True])
def test_the_time_after_a_crash_that_no_operator_saw_is_not_run_time(is_gone):
    world = training(maxRunTime="10m")
    for member in world.workers:
        member.exit(1)
        member.change(containers=(Container("trainer", exit_code=1, finished=world.now + 20),))
    world.members, world.is_catching_up = [] if is_gone else world.members, True
    status = world.wait(3600).status
    ran = 100 if is_gone else 120
    assert (status.phase, status.run_seconds, status.history[0].end_time) == ("Running", ran, START + ran)
    assert status.goodput.restarting_seconds == 3700 - ran


def test_the_logs_of_worker_0_and_the_culprit_are_kept_once_for_each_attempt():
    world = training(workers=3)
    world.workers[2].report(exit_code=1)
    for member in world.settle().train().workers:
        member.exit(0)
    kept = [(each.attempt, list(each.pods), each.pods_go) for each in world.settle().wait(60).kept_logs]
    assert kept == [(1, [0, 2], False), (2, [0], True)]


TORCHRUN = """\
[rank0]: Traceback (most recent call last):
[rank1]: Traceback (most recent call last):
[rank0]:   File "train.py", line 9, in <module>
[rank1]:   File "train.py", line 7, in <module>
[rank0]: RuntimeError: Connection closed by peer [10.0.0.1]:4711
[rank1]: KeyError: 'labels'
[rank1]: During handling of the above exception, another exception occurred:
[rank1]: Traceback (most recent call last):
[rank1]:     raise ValueError("bad batch")
[rank1]: ValueError: bad batch
E1229 torch/distributed/elastic/multiprocessing/api.py:984] failed (exitcode: 1)
Traceback (most recent call last):
  File "torchrun", line 8, in <module>
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
"""


def test_a_crash_message_leads_with_this_attempts_exception():
    world = training()
    earlier = "Traceback (most recent call last):\nOSError: old\n[trainwarden] starting attempt 1\n"
    world.logs = {1: earlier + TORCHRUN}
    world.workers[1].report(exit_code=1)
    message = world.settle().status.history[0].message
    assert message.startswith("ValueError: bad batch. Worker 1 on n1 exited with code 1. Its log ends:\n")
    assert "old" not in message and '\n[rank1]:     raise ValueError("bad batch")\n' in message
    plain = "\n".join(line.removeprefix("[rank1]: ") for line in TORCHRUN.splitlines() if "rank0" not in line)
    assert exception_in(f"50%|#| \r{plain}") == "ValueError: bad batch"
