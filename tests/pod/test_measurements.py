"""Measurements, and what people ask of a pod, with real processes."""

import os
import signal
import subprocess

import pytest

from dev.host.waiting import wait_for
from dev.local.fault_lab import LabJob
from dev.toolchain import tools
from tests.pod.steps import start_script
from trainwarden.protocol import layout, measurements, profiles, requests, stacks
from trainwarden.protocol.measurements import MeasurementReport
from trainwarden.protocol.requests import PodRequest
from trainwarden.protocol.state import WorkerState


def ask(pod, request):
    staged = pod.root / f"{layout.REQUEST_FILE}.new"
    staged.write_text(request.encode())
    staged.rename(pod.root / layout.REQUEST_FILE)
    kind, number = ("dump", request.stacks) if request.stacks else ("profile", request.profile)
    return wait_for(pod.stderr, lambda log: requests.is_answered(log, kind, number))


def test_a_profile_and_stacks_come_through_the_log_and_leave_the_operators_dumps_alone(pod):
    source = """
        import time
        def slow(): time.sleep(0.09)
        def save_checkpoint(): time.sleep(0.01)
        print("ready")
        while True: slow(), save_checkpoint()
    """
    start_script(pod, tools.environment("python3.8") / "bin/python", source, env={"RANK": "3"})
    wait_for(pod.stdout)
    [profile] = profiles.parse(ask(pod, PodRequest(profile=7, seconds=2)), 7)
    assert profile.rank == 3 and profile.seconds >= 2
    assert [frame.function for frame in profile.stacks[0].frames] == ["<module>", "slow"]
    assert 0 < profile.share(profiles.ProfilePhase.CHECKPOINT) < profile.share(profiles.ProfilePhase.COMPUTE)

    number = requests.number_at(1e9)
    assert [stack.rank for stack in stacks.parse(ask(pod, PodRequest(stacks=number)), number)] == [3]
    assert pod.state().dumped == 0
    assert pod.stderr().count(": end") == 2
    for path in (layout.STATE_PATH, layout.METRICS_PATH, measurements.PATH):
        assert "slow" not in pod.get(path).text


def test_a_profile_of_no_python_says_so(bare_pod):
    bare_pod.start("sleep", "600")
    assert "no Python process has the hook" in ask(bare_pod, PodRequest(profile=7, seconds=10**8))


def test_the_scripts_numbers_are_served_and_outlive_the_collector(bare_pod, tmp_path):
    pod, termination_log = bare_pod, tmp_path / "termination-log"
    termination_log.touch()
    pod.collector.command += [f"--termination-log={termination_log}", f'--volume=/a"b={tmp_path}']
    pod.start_collector()
    pod.progress_file.write_text('{"step": 4, "loss": 0.5, "lr": 0.01, "val/accuracy": 0.9}\n')
    text = wait_for(
        lambda: pod.get(layout.METRICS_PATH).text, lambda text: "latency" in text and "val/" in text
    )
    assert 'trainwarden_worker_reported{name="val/accuracy"} 0.9\n' in text
    subprocess.run([tools.program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    report = MeasurementReport.decode(pod.get(measurements.PATH).content)
    assert (report.recent.learning_rate, report.losses) == (0.01, (measurements.LossPoint(4, 0.5),))

    assert pod.state().checkpoint_age is None
    (pod.checkpoints / "model.pt").touch()
    pod.wait(lambda state: state.checkpoint_age is not None)
    with pod.progress_file.open("a") as file:
        file.write('{"step": 5, "loss": 0.4}\n')
    pod.collector.stop()
    state = WorkerState.decode(termination_log.read_bytes())
    assert (state.step, state.loss) == (5, 0.4) and termination_log.stat().st_size < 4096


def test_every_reading_has_its_loss_wherever_in_the_step_it_falls_due(bare_pod, torch_python):
    source = """
        import sys, torch
        counting = sys.modules["_trainwarden_hook.counting"]
        model, frozen = torch.nn.Linear(2, 1), torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
        for step in range(3):
            (model(torch.zeros(2)).sum() * 0 + step).backward()
            if step == 1:
                counting._next_reading = 0
            for each in (frozen, optimizer) if step == 2 else (optimizer,):
                each.step()
    """
    start_script(bare_pod, torch_python, source, options=["--hold=0"])
    assert bare_pod.exit_code() == 0, bare_pod.stderr()
    [stats] = [stats for stats in bare_pod.stats() if stats.steps]
    assert (stats.loss_readings, stats.loss, stats.learning_rate, stats.is_synchronous) == (2, 2, 0.25, 1)


@pytest.mark.long
def test_a_slow_rank_a_slow_volume_and_then_a_hung_one_are_measured(payload, tmp_path):
    with LabJob(payload, tmp_path, ["--fault=straggler", "--strength=3"], read_seconds=0.05) as job:
        first, last = (
            wait_for(worker.state, lambda state: state.measurements.ranks, 240).measurements
            for worker in job.workers
        )
        assert first.ranks[0].communication > last.ranks[0].communication + 0.25
        assert first.ranks[0].data_wait > 0.05 and first.volumes[0].latency >= 0.05
        assert first.ethernet_sent > 10_000 and not first.asynchronous

        os.kill(job.workers[0].mount.pid, signal.SIGSTOP)
        hung = wait_for(job.workers[0].state, lambda state: state.measurements.volumes[0].latency > 8)
        assert hung.measurements.ranks_waiting_for_data == 1
