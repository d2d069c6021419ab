"""What the hook makes of a thread's wait, in plain Python and beside a stand-in for a GPU."""

import os
import sys

import pytest

from dev.host.waiting import holds, wait_for
from dev.stall_lab.trials import build_library
from tests.pod.steps import start_script
from trainwarden.protocol.waits import STUCK, WaitKind

PRELUDE = """
import asyncio, os, queue, socket, subprocess, threading, time
class work:
    def is_completed(): return False
    def call(): time.sleep(0.1)
def beat():
    while True: time.sleep(0.05)
threading.Thread(target=beat, daemon=True).start()
time.sleep(0.2)
print("{}", file=open(os.environ["TRAINWARDEN_PROGRESS"], "a"), flush=True)
"""
WAITS = {
    "time.sleep(600)": WaitKind.TIMER,
    "threading.Event().wait(600)": WaitKind.TIMER,
    "asyncio.run(asyncio.sleep(600))": WaitKind.TIMER,
    "while True:\n    time.sleep(0.05)": WaitKind.OWN_JOB,
    "lock = threading.Lock()\nlock.acquire()\nlock.acquire()": WaitKind.OWN_JOB,
    "queue.Queue().get()": WaitKind.OWN_JOB,
    "def fit(): queue.Queue().get()\nexec(compile('fit()', '/mlflow/autolog.py', 'exec'))": WaitKind.OWN_JOB,
    "os.read(os.pipe()[0], 1)": WaitKind.OWN_JOB,
    "while not work.is_completed():\n    time.sleep(0.001)": WaitKind.PEERS,
    "while not os.path.exists('never'):\n    time.sleep(0.5)": WaitKind.POLLING,
    "while True: work.call()": WaitKind.COMPUTING,
    "subprocess.run(['sleep', '600'])": WaitKind.OUTSIDE,
    "server = socket.create_server(('127.0.0.1', 0))\nserver.accept()": WaitKind.OUTSIDE,
    "def save_checkpoint(): time.sleep(10**6)\nsave_checkpoint()": WaitKind.SAVING,
}


def wait_of(pod):
    """The collector reports none while the hook counts progress."""
    [wait] = pod.state().waits or [None]
    return wait


def test_each_kind_of_wait_is_told_from_the_others(new_pod, python):
    pods = {source: new_pod() for source in WAITS}
    for source, pod in pods.items():
        pod.share_token()
        pod.start_collector()
        start_script(pod, python, PRELUDE + source)
    for source, pod in pods.items():
        kind = WAITS[source]
        [wait] = pod.wait(
            lambda state, kind=kind: state.waits[0].kind == kind and state.waits[0].seconds > 2
        ).waits
        assert "train.py" in wait.place and (
            400 < wait.timer < 600 if kind is WaitKind.TIMER else not wait.timer
        )
        assert pod.stderr() == ""


# `x` stands for a tensor whose every method spins until the GPU is done, which it never is.
GPU_PRELUDE = """
import ctypes, sys, types
from functools import partial
from _trainwarden_hook import counting
sys.modules["torch.cuda"] = types.SimpleNamespace(is_initialized=lambda: True)
counting.note_world(16, 1)
counting.count_step()
native, never = ctypes.CDLL(sys.argv[1]), ctypes.byref(ctypes.c_int())
def tensor(function):
    names = ("item", "to", "synchronize", "run_backward")
    return types.SimpleNamespace(**dict.fromkeys(names, function))
x, self, options = tensor(partial(native.spin_without_yielding, never)), types.SimpleNamespace(device=0), {}
dozing = tensor(partial(native.doze, never))
brief, unheard_of = tensor(partial(native.compute, 2)), partial(native.spin, never)
"""


def start_on_gpu(pod, source, python=sys.executable):
    script = pod.root / "train.py"
    script.write_text(GPU_PRELUDE + source)
    pod.start(python, script, build_library(pod.root))


@pytest.mark.parametrize(
    "call",
    [
        "x.item()",
        "x.to(self.device)",
        "x.to(**options)",
        "x.synchronize()",
        "x.run_backward(0)",
        "dozing.item()",
        "unheard_of()",
        "native.load_then_spin(never)",
    ],
)
def test_without_a_recorder_a_wait_for_the_gpu_is_a_wait_for_peers_however_it_is_spelt(pod, call):
    start_on_gpu(pod, call)
    pod.wait(lambda state: state.waits[0].kind == WaitKind.PEERS and state.still > 1)


# After a fork, the next write to any page is a fault.
FORK_ON_REQUEST = """
import os, threading
def fork_on_request():
    open(os.path.join(os.path.dirname(__file__), "request")).read()
    os.waitpid(os.fork() or os._exit(0), 0)
threading.Thread(target=fork_on_request).start()
"""


def test_a_stray_page_fault_does_not_turn_a_spinning_wait_into_work(pod):
    os.mkfifo(pod.root / "request")
    start_on_gpu(pod, FORK_ON_REQUEST + "native.spin_in_thread(never)\nunheard_of()")
    pod.wait(lambda state: state.quiet > 3)
    (pod.root / "request").write_text("")
    asked = pod.state().quiet
    pod.wait(lambda state: state.quiet > asked + 2 and state.waits[0].kind == WaitKind.PEERS, timeout=30)


@pytest.mark.parametrize("work", ["native.compute(600)", "native.compute(600 + 0 * brief.item())"])
def test_a_long_native_call_is_no_wait(pod, work):
    start_on_gpu(pod, work)
    pod.wait(lambda state: state.quiet > 5)
    holds(lambda: wait_of(pod), lambda wait: wait.kind not in STUCK, seconds=3)


def test_one_long_wait_for_the_gpu_is_told_from_a_loop_of_short_ones(pod, new_pod, python):
    loop = new_pod()
    loop.start_collector()
    start_on_gpu(loop, "while True: brief.item()", python)
    start_on_gpu(pod, "x.item()", python)

    def stillness():
        assert (loop.state().still or 0) < 4
        return pod.state().still or 0

    wait_for(stillness, lambda seconds: seconds > 5)


@pytest.mark.parametrize(
    ("sent_after_step", "received_after_step", "received_bytes", "segments_sent", "is_request"),
    [
        (3, 3, 100, 50, False),  # the step's collective, seen late by a tick of the kernel's clock
        (3, -5, 100, 50, False),
        (-50, -60, 100, 50, False),
        (3, 3, 0, 50, True),  # a new connection
        (3, -500, 100, 50, True),  # one that was kept alive
        (100, 100, 100, 50, True),
        (30, -500, 0, 50, False),  # NCCL's one-way connection
        (30, -500, 0, 1, True),  # the first request on one that was opened ahead
    ],
)
def test_the_last_steps_traffic_is_no_unanswered_request(
    pod, sent_after_step, received_after_step, received_bytes, segments_sent, is_request
):
    ages = f"{10_000 - sent_after_step}, 0, {10_000 - received_after_step}"
    source = f"""
    import struct
    from _trainwarden_hook.connections import Connection
    info = struct.pack("=44x3I64x2Q20xI", {ages}, 100, {received_bytes}, {segments_sent})
    connection = Connection("peer", info, asked_at=1010)
    print(connection.awaits_reply and connection.was_asked_after(1000))
    """
    start_script(pod, sys.executable, source, options=["--hold=0"])
    assert (pod.exit_code(), pod.stdout()) == (0, f"{is_request}\n"), pod.stderr()
