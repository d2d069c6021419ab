"""Why an attempt ended, what it costs, and how the next begins."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.job.fleets import gpu_node
from tests.unit.job.world import World, training
from trainwarden.decisions.job.actions import Create, CreateJob, CreateService
from trainwarden.decisions.job.goodput import seconds_by_activity
from trainwarden.model.cluster import Container
from trainwarden.model.evidence import Evidence, PodGpus


def crash(member, code=1, age=0.0, **state):
    member.report(exit_code=code, exit_age=age, **state)


def kill_node(world, name):
    world.nodes[name] = replace(world.nodes[name], ready=False, ready_changed=world.now)


def restarted_in_place(world):
    return world.status.placements == 1 and all(
        m.state.attempt == world.status.attempt for m in world.workers
    )


def test_the_first_rank_to_fail_is_the_cause_and_its_last_lines_are_kept():
    world = training()
    crash(world.workers[0], age=1.0)
    crash(world.workers[1], age=1.2)
    world.logs[1] = "step 1\n\x1b[31mValueError: bad batch\x1b[0m\n[trainwarden] the command exited\n"
    (entry,) = world.settle().status.history
    assert entry.message == "Worker 1 on n1 exited with code 1. Its log ends:\nstep 1\nValueError: bad batch"
    assert world.status.restarts == 1
    assert restarted_in_place(world)


def test_the_code_that_torchrun_hides_decides_whether_it_is_fatal():
    world = training(restarts={"fatalExitCodes": [2]})
    crash(world.workers[0], age=3)
    crash(world.workers[1], age=2, rank_exit_code=2)
    assert (world.settle().status.reason, world.status.history[0].exit_code) == ("FatalExitCode", 2)
    assert all(member.pod.finished for member in world.workers)


def test_a_rank_that_torchrun_restarts_by_itself_does_not_end_the_attempt():
    world = training()
    world.workers[0].report(rank_exit_code=1, exit_age=5)
    assert world.settle().reasons == []


def test_out_of_memory_outranks_the_crashes_that_it_causes():
    world = training()
    crash(world.workers[0], age=5)
    crash(world.workers[1], rank_exit_code=137, out_of_memory=True)
    assert (world.settle().reasons, world.status.restarts) == (["OutOfMemory"], 1)


def test_a_preemption_outranks_them_too_even_if_the_trainer_exits_0():
    world = training()
    crash(world.workers[0])
    world.workers[1].exit(0)
    world.workers[1].change(disruption="PreemptionByScheduler: to make room")
    assert (world.settle().reasons, world.status.restarts) == (["Disrupted"], 0)


@pytest.mark.parametrize(("stopped", "phase"), [({0}, "Running"), (set(), "Succeeded")])
def test_a_complete_job_whose_pod_is_gone_is_judged_by_the_kubelets_events(stopped, phase):
    world = training(workers=1)
    world.members.clear()
    world.child, world.stopped_by_kubelet = replace(world.child, completed=frozenset({0})), frozenset(stopped)
    assert world.settle().status.phase == phase


def test_only_the_trainer_is_judged():
    world = training(workers=1)
    others = (Container("collector", exit_code=137), Container("uploader", running=True))
    world.workers[0].change(containers=(*others, Container("trainer", exit_code=0)))
    assert world.settle().status.phase == "Succeeded"


def test_a_finished_worker_may_be_removed_while_the_others_go_on():
    world = training()
    world.workers[0].exit(0)
    world.settle().members.pop(0)
    assert world.settle().reasons == []
    world.workers[0].exit(0)
    assert world.settle().status.phase == "Succeeded"


def test_a_crash_beside_a_silent_worker_waits_for_the_verdict_on_its_node():
    for dies, reason in ((True, "NodeLost"), (False, "Crashed")):
        world = training()
        crash(world.workers[0])
        world.workers[1].silent = True
        assert world.settle().wait(50).reasons == []
        if dies:
            kill_node(world, "n1")
        assert (world.wait(25).reasons, world.status.restarts) == ([reason], 0 if dies else 1)
        assert (world.status.phase, world.status.placements) == ("Running", 2)


def test_a_node_that_is_not_ready_but_still_trains_is_left_alone():
    world = training()
    kill_node(world, "n1")
    assert world.train(200).reasons == []


def test_a_gpu_fault_is_free_and_needs_new_pods():
    world = training()
    fault = {world.workers[1].pod.meta.key: PodGpus(fault="XID 79", fault_persists=True)}
    world.evidence = [Evidence(world.now, world.now + 60, pod_gpus=fault)]
    assert (world.settle().reasons, world.status.restarts, world.status.placements) == (["GPUFault"], 0, 2)


def reading_of_a_fault(world, **fields):
    fault = {world.workers[1].pod.meta.key: PodGpus(fault="bad", **fields)}
    world.evidence = [Evidence(world.now, world.now + 600, pod_gpus=fault)]
    return world


def test_one_reading_of_a_fault_ends_no_job_that_takes_steps():
    world = reading_of_a_fault(training())
    assert world.train(30).reasons == []
    assert world.hang(20).reasons == ["GPUFault"]


def test_one_failed_health_check_ends_no_job_in_a_pause_but_explains_a_crash():
    world = reading_of_a_fault(training(), fault_may_be_transient=True)
    assert world.hang(45).reasons == []
    world.workers[0].exit(1)
    assert (world.settle().reasons, world.status.restarts) == (["GPUFault"], 0)


def test_a_crash_before_all_workers_ran_is_free_but_not_for_ever():
    world = World(restarts={"strategy": "Recreate"}).settle()
    for _ in range(3):
        crash(world.workers[0], age=9)
        world.settle().wait(600)
    assert [entry.charged for entry in world.status.history] == [False, False, True]


def test_restarts_without_progress_back_off_and_progress_ends_that():
    world, waits = World(restarts={"limit": 20}).settle(), []
    for _ in range(4):
        world.workers[0].change(disruption="EvictionByEvictionAPI")
        retry = world.settle().status.retry
        waits.append(retry.time - world.now if retry else 0)
        world.wait(waits[-1])
    assert waits == [0, 5, 10, 20]
    crash(world.train().workers[0])
    assert world.settle().status.retry is None


def test_an_hour_of_steady_progress_clears_the_charge():
    world = training()
    crash(world.workers[0])
    assert world.settle().train(3599).status.restarts == 1
    assert world.train(1).status.restarts == 0


def test_no_worker_starts_until_all_have_stopped():
    world = training()
    world.workers[1].deaf = True
    crash(world.workers[0])
    assert [member.state.attempt for member in world.settle().wait(39).workers] == [1, 1]
    world.wait(1)
    assert (world.status.attempt, world.status.placements, world.reasons) == (2, 2, ["Crashed"])
    assert "worker 1 on n1 has not stopped" in " ".join(event.message for event in world.events)


@pytest.mark.parametrize(
    ("obstacle", "words"),
    [
        (lambda world: world.workers[1].exit(0), "worker 1 on n1 is not running"),
        (lambda world: world.workers[1].report(takes_commands=False), "not PID 1"),
        (lambda world: world.edit(image="y"), "the spec has changed"),
    ],
)
def test_restart_in_place_falls_back_to_new_pods(obstacle, words):
    world = training()
    obstacle(world)
    crash(world.workers[0])
    assert (world.settle().status.placements, world.reasons) == (2, ["Crashed"])
    assert any(words in event.message for event in world.events)


def test_a_restart_in_place_that_made_no_progress_is_followed_by_new_pods():
    world = training()
    for _ in range(2):
        crash(world.workers[0])
        world.settle()
    assert world.status.placements == 2


def test_an_edit_waits_for_a_restart_once_the_job_trains():
    world = World().settle()
    world.edit(image="mended")
    assert (world.settle().reasons, world.status.restarts) == (["SpecChanged"], 0)
    world.train().edit(workers=3, restarts={"limit": 0})
    assert (world.settle().condition("SpecApplied").reason, len(world.workers)) == ("AwaitingRestart", 2)
    world.ask_for_restart()
    assert (world.settle().condition("SpecApplied").status, len(world.workers)) == ("True", 3)


def test_an_edit_spares_a_job_that_has_long_run_without_any_signal():
    world = World().settle().wait(3600)
    world.edit(image="y")
    assert world.settle().reasons == []


@pytest.mark.parametrize(("policy", "vendor"), [("Sticky", "CUDA"), ("Portable", "ROCm")])
def test_vendor_policy(policy, vendor):
    world = training(accelerators=[{"vendor": "ROCm"}, {"vendor": "CUDA"}], vendorPolicy=policy)
    world.nodes["amd"] = gpu_node("amd", resource="amd.com/gpu")
    world.workers[0].change(disruption="Evicted")
    assert world.settle().status.accelerator.vendor == vendor


def test_max_run_time_adds_up_attempts_and_skips_suspension():
    world = World(maxRunTime="1h").settle().train(1800)
    world.edit(suspend=True)
    world.settle().wait(86400).edit(suspend=False)
    assert world.settle().train(1799).status.phase == "Running"
    assert world.train(1).status.reason == "MaxRunTimeExceeded"


def _on_a_worker(action):
    def event(world, index):
        running = [member for member in world.workers if member.state and not member.state.stopped]
        if running:
            action(world, running[index % len(running)])

    return event


def _stall(world, _):
    world.now += 3600
    for member in world.workers:
        if member.state:
            member.report(steps=5, first_step_age=3700, has_signal=True, quiet=3600)


EVENTS = {
    "reconcile": lambda world, _: world.reconcile(),
    "settle": lambda world, _: world.settle(),
    "die before recording": lambda world, _: world.reconcile(recorded=False),
    "die before acting": lambda world, _: world.reconcile(applied=False),
    "cluster": lambda world, _: world.run_cluster(),
    "time": lambda world, _: setattr(world, "now", world.now + 45),
    "stall": _stall,
    "crash": _on_a_worker(lambda _, member: crash(member)),
    "fail": _on_a_worker(lambda _, member: member.exit(1)),
    "succeed": _on_a_worker(lambda _, member: member.exit(0)),
    "evict": _on_a_worker(lambda _, member: member.change(disruption="Evicted")),
    "silence": _on_a_worker(lambda _, member: setattr(member, "silent", not member.silent)),
    "delete the Job": lambda world, _: setattr(world, "child", None),
    "suspend": lambda world, index: world.edit(suspend=not index),
    "edit": lambda world, index: world.edit(image=f"image-{index}", workers=1 + index),
    "request": lambda world, _: world.ask_for_restart(),
}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(sorted(EVENTS)), st.integers(0, 2)), min_size=25, max_size=60))
def test_no_order_of_events_charges_twice_overlaps_attempts_or_revives_a_finished_job(events):
    world, faults = training(restarts={"limit": 2}, checkpoints={"claimName": "saves"}), 0
    for name, index in events:
        before = world.status
        EVENTS[name](world, index)
        faults += name in ("crash", "fail", "stall")
        status = world.status
        attempts = [entry.attempt for entry in status.history]
        assert attempts == sorted(set(attempts))
        assert status.restarts == sum(entry.charged for entry in status.history) <= min(2, faults)
        parts = seconds_by_activity(status.goodput).values()
        assert min(parts) >= 0
        assert sum(parts) == status.goodput.update_time - status.submit_time
        live = {m.state.attempt for m in world.members if m.state and not m.state.stopped}
        assert len(live) <= 1
        if before.completion_time:
            assert (status.phase, status.attempt, status.history) == (
                before.phase,
                before.attempt,
                before.history,
            )
            assert status.placements == before.placements


def test_the_service_is_made_before_the_job_so_that_rank_0_resolves():
    world = World()
    world.reconcile()
    world.reconcile()
    assert [type(each) for each in world.decision.all_of(Create)] == [CreateService, CreateJob]


def test_a_job_without_counted_steps_is_spared_edits_and_keeps_its_vendor():
    world = World(accelerators=[{"vendor": "ROCm"}, {"vendor": "CUDA"}]).settle()
    for member in world.workers:
        member.report(has_signal=True)
    world.wait(86400).edit(image="y")
    assert world.settle().reasons == []
    world.nodes["amd"] = gpu_node("amd", resource="amd.com/gpu")
    world.workers[0].change(disruption="Evicted")
    assert world.settle().status.accelerator.vendor == "CUDA"


def test_a_reboot_too_quick_for_kubernetes_to_notice_is_a_lost_node():
    world = training(restarts={"limit": 0})
    world.workers[1].exit(255, "Unknown")
    assert (world.settle().reasons, world.status.phase) == (["NodeLost"], "Running")


def test_a_start_command_that_the_operator_sends_late_still_happens_in_place():
    world = training()
    crash(world.workers[0])
    world.reconcile()
    world.run_cluster()
    world.reconcile(applied=False)
    world.now += 300
    world.reconcile()
    world.reconcile()
    assert restarted_in_place(world.settle())


def test_a_bad_edit_of_a_job_that_waits_for_gpus_is_only_reported():
    world = World(gpusPerWorker=16)
    world.schedulable = False
    world.settle().edit(image="refused")
    world.spec_error = "no"
    assert (world.settle().condition("SpecApplied").reason, world.status.placements) == ("InvalidSpec", 1)


def test_a_job_that_the_scheduler_refuses_everywhere_tries_each_choice_once_an_hour_and_says_why():
    world = World(accelerators=[{"vendor": "ROCm"}, {"vendor": "CUDA"}])
    world.nodes["amd"], world.schedulable = gpu_node("amd", resource="amd.com/gpu"), False
    for placements in (2, 3):
        for _ in range(100):
            for member in world.wait(30).workers:
                member.change(unschedulable="no such zone")
        assert (world.status.placements, world.status.reason) == (placements, "Unschedulable")
        assert world.condition("Scheduled").message.endswith("the scheduler says: no such zone")
