"""The collector as a process: what it serves, and what it costs when abused."""

import contextlib
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from dev.host.waiting import holds, wait_for
from dev.local.pod import POD_UID
from dev.toolchain import tools
from trainwarden.protocol import layout
from trainwarden.protocol.commands import Command

MAX_MEMORY = 40e6


def write(pod, *lines):
    with pod.progress_file.open("a") as file:
        file.writelines(f"{line}\n" for line in lines)


def peak_memory(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def test_the_progress_file_works_without_a_launcher(pod):
    assert not pod.state().has_signal
    write(pod, '{"step": 9}', '{"step": 10, "total": 500, "loss": 0.3}')
    state = pod.wait(lambda state: state.steps == 2)
    assert (state.pod_uid, state.attempt, state.takes_commands, state.still) == (POD_UID, 0, False, None)
    assert (state.step, state.total_steps, state.loss, state.has_signal) == (10, 500, 0.3, True)


def test_prometheus_accepts_the_metrics(pod):
    write(pod, '{"step": 10, "loss": NaN}')
    assert pod.wait(lambda state: state.steps).loss is None
    text = pod.get(layout.METRICS_PATH).text
    assert "\ntrainwarden_worker_step 10\n" in text and "\ntrainwarden_worker_loss NaN\n" in text
    subprocess.run([tools.program("promtool"), "check", "metrics"], input=text, text=True, check=True)
    assert pod.get("/other").status_code == 404


def test_a_checkpoint_is_progress_but_a_log_beside_it_is_not(pod):
    def keep_writing(name):
        (pod.checkpoints / name).parent.mkdir(exist_ok=True)
        (pod.checkpoints / name).write_text(str(time.monotonic()))
        return pod.state()

    wait_for(lambda: keep_writing("wandb/run") and keep_writing("run_log.txt"), lambda state: state.quiet > 3)
    assert not pod.state().has_signal
    assert wait_for(lambda: keep_writing("step-1/model.pt"), lambda state: state.has_signal).steps == 0


def test_a_checkpoint_volume_that_hangs_stops_the_clock_and_not_the_collector(bare_pod):
    # A stand-in for a dead NFS server: listing the folder blocks for good.
    hang = (
        "import os, runpy, sys, time; scandir = os.scandir\n"
        "os.scandir = lambda path: time.sleep(600) if path.endswith('checkpoints') else scandir(path)\n"
        "runpy.run_module('trainwarden.collector', run_name='__main__')"
    )
    bare_pod.collector.command[1:3] = ["-c", hang]
    bare_pod.start_collector()
    quiet = bare_pod.wait(lambda state: state.checkpoint_wait).quiet
    assert bare_pod.wait(lambda state: state.checkpoint_wait > 4).quiet == quiet
    write(bare_pod, "{}")
    bare_pod.wait(lambda state: state.steps == 1)


def test_a_checkpoint_volume_that_is_only_slow_does_not_stop_the_clock(bare_pod):
    for number in range(100):
        (bare_pod.checkpoints / str(number)).touch()
    slow = (
        "import runpy, time, trainwarden.collector.checkpoints as checkpoints\n"
        "checkpoints._is_log = lambda name: time.sleep(0.05)\n"
        "runpy.run_module('trainwarden.collector', run_name='__main__')"
    )
    bare_pod.collector.command[1:3] = ["-c", slow]
    bare_pod.start_collector()
    holds(bare_pod.state, lambda state: state.checkpoint_wait == 0, seconds=3)


@pytest.mark.parametrize("error", [-86400, 86400])
def test_a_wrong_wall_clock_changes_nothing(pod, error):
    write(pod, "{}")
    pod.wait(lambda state: state.quiet > 1.5)
    write(pod, "{}")
    os.utime(pod.progress_file, (time.time() + error,) * 2)
    written = time.monotonic()
    state = pod.wait(lambda state: state.steps >= 2)
    assert state.quiet <= time.monotonic() - written + 1.2  # the sample before may be a second old
    pod.wait(lambda later: later.quiet > state.quiet + 0.5)


def test_a_restarted_collector_remembers_the_attempt_but_counts_no_time_that_it_missed(pod):
    pod.start("sleep", "600")
    pod.wait(lambda state: state.attempt == 1)
    write(pod, '{"step": 1}')
    pod.wait(lambda state: state.steps and state.quiet > 1.5)
    write(pod, '{"step": 2}')
    before = pod.wait(lambda state: state.steps == 2 and state.quiet > 1.5)
    pod.collector.kill()
    restarted = time.monotonic()
    pod.start_collector()
    after = pod.state()
    assert after.quiet <= time.monotonic() - restarted
    assert (after.steps, after.step, after.longest_pause) == (2, 2, before.longest_pause)
    assert after.longest_pause > 1.5 and after.age > before.age


def test_while_its_port_is_taken_it_answers_on_a_spare_one(bare_pod):
    with socket.create_server(("127.0.0.1", bare_pod.port)):
        bare_pod.collector.start()
        wait_for(bare_pod.collector.log, lambda log: "cannot listen" in log)
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", layout.spare_port(POD_UID))) == 0)
    wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", bare_pod.port)) == 0)


FLOOD = """
import os, time
with open(os.environ["TRAINWARDEN_PROGRESS"], "ab", buffering=0) as file:
    for block in [b'{"step": 1}\\n' * 9000, os.urandom(100_000), b"[" * 100_000, b"x" * 100_000] * 150:
        file.write(block)
        time.sleep(0.001)
print("done", flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("has_collector", [True, False])
def test_a_flood_in_the_progress_file_costs_bounded_memory_and_disk(bare_pod, has_collector):
    if has_collector:
        bare_pod.start_collector()
    bare_pod.start(sys.executable, "-c", FLOOD)
    wait_for(bare_pod.stdout)
    wait_for(lambda: bare_pod.progress_file.stat().st_size, lambda size: size <= 4 << 20)
    if has_collector:
        wait_for(
            lambda: write(bare_pod, "", '{"step": 77}') or bare_pod.state(), lambda state: state.step == 77
        )
        assert peak_memory(bare_pod.collector.pid) < MAX_MEMORY


def test_garbage_in_place_of_any_shared_file_harms_neither_launcher_nor_collector(pod):
    pod.start(sys.executable, "-c", "import time; print('ready', flush=True); time.sleep(600)")
    wait_for(pod.stdout)
    [stats] = (pod.root / layout.STATS_DIR).iterdir()
    files = [
        stats,
        *(pod.root / name for name in (layout.RANK_EXITS, layout.LAUNCHER_REPORT, layout.PROGRESS_FILE)),
    ]
    noise = random.Random(1).randbytes(200_000)
    spoilers = [lambda path: path.write_bytes(noise), lambda path: path.write_bytes(b"\xff" * 999), os.mkfifo]
    for number, spoil in enumerate(spoilers, start=1):
        for path in files:
            staged = path.with_name("staged")
            spoil(staged)
            staged.rename(path)
        pod.tell(Command(dump=number))
        assert pod.wait(lambda state, number=number: state.dumped == number).exit_code is None
    pod.tell(Command(dump=3, run=2))
    pod.wait(lambda state: state.attempt == 2)


def test_a_flood_of_bad_clients_costs_bounded_memory_and_locks_nobody_out(pod):
    requests = [b"", b"GET /state", b"\xff\0\r\n\r\n", b"POST /state HTTP/1.1\r\n\r\n", b"x" * 60_000]
    with contextlib.ExitStack() as clients:
        for request in requests * 60:
            client = clients.enter_context(socket.create_connection(("127.0.0.1", pod.port), timeout=20))
            with contextlib.suppress(ConnectionError):
                client.sendall(request)
        assert pod.state().pod_uid == POD_UID
        assert len(os.listdir(f"/proc/{pod.collector.pid}/fd")) < 80
    assert peak_memory(pod.collector.pid) < MAX_MEMORY


def test_only_the_trainers_own_writes_to_the_checkpoint_volume_are_progress(pod):
    script = (
        "while [ ! -e go ]; do sleep 0.1; done; head -c 9000000 /dev/zero > checkpoints/own.pt; sleep 600"
    )
    pod.start("sh", "-c", script)
    pod.wait(lambda state: state.age > 5)

    def another_job_saves():
        (pod.checkpoints / f"theirs-{time.monotonic()}.pt").write_bytes(bytes(100_000))
        return pod.state()

    holds(another_job_saves, lambda state: state.checkpoint_age is None, seconds=4)
    (pod.root / "go").touch()
    pod.wait(lambda state: state.checkpoint_age is not None)
