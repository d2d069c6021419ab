"""`restarts.py NAME ARGUMENTS...` for tests of restarts. A file beside it sets off the crash."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from loops import RANK, mark, plain_steps

ATTEMPT = int(os.environ["TRAINWARDEN_ATTEMPT"])


def wait_for_trigger(name="crash"):
    while not Path(__file__).with_name(name).exists():
        time.sleep(0.01)


def slow_to_stop(trigger):
    """Worker 0 crashes, leaving a process behind. Worker 1 takes its time over SIGTERM."""
    if ATTEMPT > 1:
        mark(f"attempt {ATTEMPT}")
        pids = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
        print("survivors:", sorted(pids - {1, os.getpid()}))
        return

    def save_and_exit(*_):
        time.sleep(3)
        mark("saved")
        sys.exit(0)

    subprocess.Popen(["sleep", "3600"], start_new_session=True)
    if RANK == 1:
        signal.signal(signal.SIGTERM, save_and_exit)
    plain_steps()
    wait_for_trigger(trigger if RANK == 0 else "never")
    sys.exit(7)


def crash_until(attempt):
    """Only the first attempt takes steps, and only worker 0 crashes."""
    if ATTEMPT == 1:
        plain_steps()
    if RANK == 0 and int(attempt) > ATTEMPT:
        wait_for_trigger()
        sys.exit(7)


def leave_a_lock():
    """Killed during a build, as when the compiler runs out of memory."""
    from torch.utils.file_baton import FileBaton

    lock = FileBaton("/tmp/build.lock")
    if not lock.try_acquire():
        lock.wait()
    plain_steps()
    if ATTEMPT == 1:
        time.sleep(2)
        os.kill(os.getpid(), signal.SIGKILL)


def freeze_twice():
    if ATTEMPT < 3:
        plain_steps(100 if ATTEMPT == 1 else 25)
        time.sleep(3600)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
