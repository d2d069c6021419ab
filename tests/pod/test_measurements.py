"""Measurements, and what people ask of a pod, with real processes."""

import os
import signal
import socket
import subprocess

import pytest

from dev.host.waiting import wait_for
from dev.local.fault_lab import LabJob, address_of, lab_script
from dev.local.pod import in_new_namespaces
from dev.toolchain import tools
from tests.pod.steps import start_script
from trainwarden.collector.sockets import read_sockets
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


def test_the_kernels_counters_of_a_connection_are_read():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
        client.bind(("127.7.0.1", 0))
        client.connect(server.getsockname())
        with server.accept()[0] as served:
            client.sendall(bytes(20_000))
            served.sendall(bytes(300))

            def counted():
                ours = (each for each in read_sockets() if each.source == socket.inet_aton("127.7.0.1"))
                return [each for each in ours if (each.sent, each.received) == (20_001, 300)]  # with the SYN

            [found] = wait_for(counted)
    assert found.peer == socket.inet_aton("127.0.0.1") and 0 < found.round_trip < 10**7
    assert 1 <= found.segments <= 20 and found.held_back <= found.busy < 10**8


@pytest.mark.parametrize("path", ["cpu.stat", "cpu/cpu.stat"], ids=["cgroup v2", "cgroup v1"])
def test_the_launcher_reports_throttling_and_the_wait_for_a_cpu(bare_pod, tmp_path, path):
    """The wait is real. The cgroup is a folder, as the tests make none."""
    (stat := tmp_path / "cgroup" / path).parent.mkdir(parents=True)
    stat.write_text("usage_usec 5\nnr_periods 70\nnr_throttled 30\nthrottled_usec 9\n")
    inside = in_new_namespaces("--mount", "--pid", "--mount-proc", "--kill-child")
    mount = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'
    spin = "timeout 60 sh -c 'while :; do :; done'"
    bare_pod.start(
        *("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), "sh", "-c", f"{spin} & {spin}"),
        is_init=False,
        through=[*inside, "sh", "-c", mount, tmp_path / "cgroup"],
    )
    report = wait_for(
        bare_pod.report,
        lambda report: report and any(use.cpu_wait > 0.3 for use in report.processes.values()),
    )
    assert (report.cpu_periods, report.throttled_periods) == (70, 30)


def test_collectives_are_counted_and_sized_and_the_late_rank_waits_least(bare_pod, torch_python):
    source = """
        import os, sys, time, torch, torch.distributed as dist
        sys.modules["_trainwarden_hook.collectives"]._FIRST_SIZING_SECONDS = 1
        optimizer, rank = torch.optim.SGD([torch.ones(1)]), int(os.fork() == 0)
        dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
        while True:
            optimizer.step()
            time.sleep(0.2 * rank)
            dist.all_reduce(torch.ones(1000))
            dist.broadcast(torch.ones(1000, dtype=torch.int32), 1)
    """
    start_script(bare_pod, torch_python, source, env={"GLOO_SOCKET_IFNAME": "lo"})

    def measured():
        ranks = [each for each in bare_pod.stats() if each.collective_sampled_seconds > 3]
        return sorted((each for each in ranks if each.collective_size), key=lambda each: each.rank)

    early, late = wait_for(measured, lambda ranks: len(ranks) == 2, 120)
    assert early.collective_size == late.collective_size == 4000 and not early.are_collectives_timed
    assert early.steps < early.collectives <= 2 * early.steps
    assert early.collective_seconds > late.collective_seconds


@pytest.mark.long
def test_a_slow_link_and_a_neighbour_are_measured(payload, tmp_path):
    cores = sorted(os.sched_getaffinity(0))
    with LabJob(payload, tmp_path, lab_script("--compute"), cores=[cores[0], cores[-1]]) as job:
        job.throttle(0, megabits=4)
        job.add_neighbour(1, seconds=300)
        first, last = (
            wait_for(worker.state, lambda state: state.measurements.links, 240).measurements
            for worker in job.workers
        )
    [link] = first.links
    assert (link.peer, last.addresses) == (address_of(1), (address_of(1),))
    assert link.sent * first.step_seconds == pytest.approx(77_400, rel=0.15)
    assert link.busy > 0.1 and link.round_trip > 0.002
    assert last.ranks[0].cpu_wait > 0.1 and last.ranks[0].collectives == pytest.approx(1, rel=0.15)


@pytest.mark.long
def test_a_slow_rank_a_slow_volume_and_then_a_hung_one_are_measured(payload, tmp_path):
    with LabJob(payload, tmp_path, lab_script("--fault=straggler", "--strength=3"), read_seconds=0.05) as job:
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
