"""A command ends as its training did, whatever a shell or a thread makes of that."""

import socket
import sys
import textwrap

import pytest

from dev.host.waiting import holds
from tests.pod.steps import start_script

TRAIN = """
import os, sys
open(os.environ["TRAINWARDEN_PROGRESS"], "a").write("{}\\n")
exec(sys.argv[1])
"""
STEPPED = 'import os, sys, threading, time\nopen(os.environ["TRAINWARDEN_PROGRESS"], "a").write("{}\\n")\n'


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("{train} 1/0 | tee log", 1),
        ("{train} 'sys.exit(7)' 2>&1 | tee log; echo done", 7),
        ("{train} 'os._exit(5)' | cat", 5),
        ("{train} pass | tee log", 0),
        ("{train} 'os._exit(0)' | cat", 0),
        ('{train} \'os.execvp("true", ["true"])\' | cat', 0),
        ("{train} 1/0 || {train} pass", 0),
        ("for try in 1/0 1/0 pass; do {train} $try && break; done", 0),
        ("for try in 1/0 1/0; do {train} $try && break; done; true", 1),
        ("timeout 1 {train} 'import time; time.sleep(60)'; true", 0),
        ("{python} -c 'import nothing' || echo absent; {train} pass", 0),
        ("{python} -m http.server -b 127.0.0.1 0 & {train} pass; kill $!; wait; true", 0),
        ('{train} \'import subprocess; subprocess.run([sys.executable, "-c", "1/0"])\' | cat', 0),
    ],
)
def test_the_last_training_process_decides(bare_pod, script, code):
    (bare_pod.root / "train.py").write_text(TRAIN)
    script = script.format(train=f"{sys.executable} train.py", python=sys.executable)
    bare_pod.start("bash", "-c", script, options=["--hold=0"])
    assert bare_pod.exit_code() == code, bare_pod.stderr()


@pytest.mark.parametrize(
    ("launch", "fault", "code"),
    [
        ("-m torch.distributed.run --standalone --local-addr=127.0.0.1", "sys.exit(4)", 4),
        ("", "os.kill(os.getpid(), 11)", 1),
    ],
)
def test_a_crash_behind_tee_is_a_crash_though_python_runs_after_it(pod, torch_python, launch, fault, code):
    source = f"import os, sys, torch; torch.optim.SGD([torch.zeros(1, requires_grad=True)]).step(); {fault}"
    (pod.root / "train.py").write_text(source)
    pod.start("bash", "-c", f"{torch_python} {launch} train.py 2>&1 | tee log; {torch_python} -c pass")
    state = pod.wait(lambda state: state.exit_code is not None)
    assert (state.rank_exit_code or state.exit_code) == code


def test_idle_threads_do_not_keep_a_script_alive_and_busy_ones_finish(new_pod):
    """Side by side, since all of them wait."""
    forever = "threading.Thread(target=threading.Event().wait, name='sender').start()\n"
    ticking = "def tick():\n    while True:\n        time.sleep(2)\nthreading.Thread(target=tick).start()\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        upload = f"""
            import socket
            def upload():
                with socket.create_connection({server.getsockname()}) as peer:
                    while not os.path.exists("enough"):
                        peer.sendall(bytes(10000)), time.sleep(0.05)
                print("uploaded")
            threading.Thread(target=upload).start()
        """
        sources = {
            "finished": STEPPED + forever + "import atexit; atexit.register(print, 'handlers ran')",
            "gave up": STEPPED + forever + "sys.exit(6)",
            "raised": "import threading, time\n" + ticking + "open('/no/labels.csv')",
            "timer": STEPPED + forever + "threading.Timer(13, print, ['fired']).start()",
            "upload": STEPPED + forever + textwrap.dedent(upload),
            "only polls": "import threading, time\n" + ticking,
        }
        pods = {name: new_pod() for name in sources}
        for name, source in sources.items():
            start_script(pods[name], sys.executable, source, options=["--hold=0"])
        with server.accept()[0] as peer:
            while pods["timer"].is_running and peer.recv(1 << 20):
                pass
            (pods["upload"].root / "enough").touch()
            while peer.recv(1 << 20):
                pass
    ended = {name: (pod.exit_code(), pod.stdout()) for name, pod in pods.items() if name != "only polls"}
    assert ended == {
        "finished": (0, "handlers ran\n"),
        "gave up": (6, ""),
        "raised": (1, ""),
        "timer": (0, "fired\n"),
        "upload": (0, "uploaded\n"),
    }
    assert "idle threads: sender" in pods["finished"].stderr() and pods["only polls"].is_running


@pytest.mark.long
def test_every_python_lets_go_of_an_idle_thread(bare_pod, python):
    start_script(bare_pod, python, STEPPED + "threading.Thread(target=threading.Event().wait).start()")
    assert bare_pod.exit_code(timeout=60) == 0
    (said,) = bare_pod.stderr().strip().splitlines()
    assert "idle threads" in said


@pytest.mark.long
def test_a_heartbeat_gets_a_minute_and_a_thread_that_trains_is_left_alone(new_pod):
    loop = "def run():\n    while True:\n        time.sleep({}); {}\nthreading.Thread(target=run).start()"
    heartbeat, trainer = new_pod(), new_pod()
    start_script(heartbeat, sys.executable, STEPPED + loop.format(3, "print('alive')"))
    start_script(trainer, sys.executable, STEPPED + loop.format(3, STEPPED.splitlines()[1]))
    assert heartbeat.exit_code() == 0 and heartbeat.stdout().count("alive") >= 15
    holds(lambda: trainer.is_running, seconds=5)
