"""`timing.py NAME` notes in /marks when it starts and, once /marks/NAME-go exists, when worker 0 crashes."""

import time

STARTED = time.time()

import os  # noqa: E402
import signal  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

NAME, WORKER = sys.argv[1], os.environ["JOB_COMPLETION_INDEX"]
MARKS = Path("/marks")


def mark(what, moment):
    staged = MARKS / f".{NAME}-{WORKER}"
    staged.write_text(str(moment))
    staged.rename(MARKS / f"{NAME}-{what}")


signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # as PID 1 it would ignore the signal
is_again = (MARKS / f"{NAME}-crashed").exists()
mark(f"{'again' if is_again else 'started'}-{WORKER}", STARTED)
if "TRAINWARDEN_PROGRESS" in os.environ:
    Path(os.environ["TRAINWARDEN_PROGRESS"]).write_text('{"step": 1}\n')
while is_again or WORKER != "0" or not (MARKS / f"{NAME}-go").exists():
    time.sleep(0.05)
mark("crashed", time.time())
os._exit(1)
