"""Stopping and starting again in place, as the collector reports it."""

import os
import signal
import socket
import sys
from pathlib import Path

import pytest

from dev.host.processes import Process
from dev.host.waiting import holds, wait_for
from dev.local.pod import POD_UID
from trainwarden.protocol import layout, news
from trainwarden.protocol.commands import Command

# Leaves behind what is hard to end: a process in its own session that ignores SIGTERM, and a stopped one.
STUBBORN = """
echo attempt $TRAINWARDEN_ATTEMPT
[ $TRAINWARDEN_ATTEMPT = 1 ] || exec sleep 600
echo '{"step": 7}' >> "$TRAINWARDEN_PROGRESS"
(setsid sh -c 'trap "" TERM; echo deaf; sleep 600' &)
sleep 600 & kill -STOP $!
trap 'echo saved; exit 0' TERM
echo ready
wait
"""


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [each for child in map(int, children) for each in (child, *descendants(child))]


@pytest.mark.parametrize("is_init", [True, False])
def test_a_stop_ends_every_process_and_waits_for_the_word_to_run(pod, tmp_path, is_init):
    with Process(["sleep", "600"], tmp_path / "bystander.log") as bystander:
        pod.start("sh", "-c", STUBBORN, is_init=is_init)
        wait_for(pod.stdout, lambda text: "ready" in text and "deaf" in text)
        assert pod.wait(lambda state: state.steps == 1).takes_commands == is_init
        old = descendants(pod.launcher_pid)

        pod.tell(Command(run=1, stop=1, grace=2))
        state = pod.wait(lambda state: state.stopped)
        assert (state.attempt, state.exit_code, state.exit_age) == (1, None, None)
        assert len(old) >= 3 and not any(os.path.exists(f"/proc/{pid}") for pid in old)
        assert "saved" in pod.stdout()
        holds(pod.state, lambda state: state.stopped, seconds=0.5)
        assert bystander.running

    pod.tell(Command(run=2, stop=1))
    state = pod.wait(lambda state: state.attempt == 2)
    assert (state.stopped, state.steps, state.step, state.has_signal) == (False, 0, None, False)
    wait_for(pod.stdout, lambda text: "attempt 2" in text)


def test_a_crash_is_reported_and_can_be_followed_by_another_attempt(pod):
    pod.start("sh", "-c", "[ $TRAINWARDEN_ATTEMPT = 2 ] || exit 9")
    state = pod.wait(lambda state: state.exit_code is not None)
    assert (state.exit_code, state.rank_exit_code, state.out_of_memory) == (9, None, False)
    assert state.takes_commands and not state.stopped and state.exit_age <= state.age
    pod.tell(Command(run=2))  # as if the command to stop had been missed
    assert pod.exit_code() == 0
    assert pod.wait(lambda state: state.exit_code == 0).attempt == 2


@pytest.mark.parametrize(("script", "code"), [("exit 9", 9), ("sleep 600", 143)])
def test_it_does_not_wait_for_a_dead_operator_for_ever(pod, script, code):
    pod.start("sh", "-c", script, options=["--wait=1"])
    pod.wait(lambda state: state.attempt == 1 and (state.exit_code or code == 143))
    pod.tell(Command(stop=1))
    assert pod.exit_code() == code
    assert "the operator has not asked for another attempt" in pod.stderr()


def test_a_stop_that_came_before_the_container_did_runs_nothing(pod):
    pod.tell(Command(run=1, stop=1))
    pod.start("echo", "ran")
    pod.wait(lambda state: state.stopped)
    os.kill(pod.launcher_pid, signal.SIGTERM)
    assert (pod.exit_code(), pod.stdout()) == (143, "")


@pytest.mark.parametrize(
    "garbage",
    ["", "stop=", "stop=-1 run=x", "stop=99999999999999999999", "x" * 100_000, "=\0=", "profile=3"],
    ids=len,
)
def test_garbage_is_no_command(bare_pod, garbage):
    bare_pod.tell(garbage)
    bare_pod.start("sh", "-c", "sleep 0.2; echo $TRAINWARDEN_ATTEMPT", env={layout.ATTEMPT_VARIABLE: "4"})
    assert (bare_pod.exit_code(), bare_pod.stdout()) == (0, "4\n")


def test_each_turn_of_a_restart_sends_news(pod):
    with socket.socket(type=socket.SOCK_DGRAM) as operator:
        operator.bind(("127.0.0.1", 0))
        operator.settimeout(30)
        pod.get(layout.STATE_PATH, {news.NEWS_HEADER: str(operator.getsockname()[1])})

        def hear(until):
            assert news.decode(operator.recv(100)) == POD_UID
            assert until(pod.state())

        script = "until [ -e step ]; do sleep 0.05; done; echo {} >> $TRAINWARDEN_PROGRESS"
        pod.start("sh", "-c", f"{script}; until [ -e crash ]; do sleep 0.05; done; rm step; exit 1")
        hear(lambda state: state.attempt == 1)
        (pod.root / "step").touch()
        hear(lambda state: state.steps == 1)
        (pod.root / "crash").touch()
        hear(lambda state: state.exit_code == 1)
        pod.tell(Command(dump=1))
        hear(lambda state: state.dumped == 1)
        pod.tell(Command(dump=1, stop=1))
        hear(lambda state: state.stopped)
        pod.tell(Command(dump=1, stop=1, run=2))
        hear(lambda state: state.attempt == 2)


@pytest.mark.parametrize("file", ["memory.events", "memory/memory.oom_control"])
def test_a_kill_that_the_cgroup_counts_is_out_of_memory(pod, file):
    # A stand-in for the cgroup's file, in the pod's own mount namespace.
    count = f"printf 'oom 1\\noom_kill %s\\n' $count > /sys/fs/cgroup/{file}"
    mount = f'mount -t tmpfs tmpfs /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory; count=2; {count}; exec "$@"'
    pod.start("sh", "-c", f"count=3; {count}; kill -KILL $$", through=["sh", "-c", mount, "-"])
    state = pod.wait(lambda state: state.exit_code)
    assert (state.exit_code, state.out_of_memory) == (137, True)
    pod.tell(Command(run=2))
    assert not pod.wait(lambda state: state.attempt == 2 and state.exit_code).out_of_memory


def test_dying_of_a_full_gpu_is_out_of_memory(pod):
    pod.start(sys.executable, "-c", "raise RuntimeError('HIP out of memory. Tried to allocate 2.00 GiB')")
    assert pod.wait(lambda state: state.exit_code).out_of_memory
