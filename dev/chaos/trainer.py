"""`trainer.py SCRIPT STEPS`: a trainer that saves, resumes, fails as scripted, and logs what it did."""

import atexit
import os
import pickle
import signal
import sys
import time
from pathlib import Path

STEP_SECONDS = 0.2
_SAVE_STEPS = 5
CRASH_CODE, FATAL_CODE = 7, 9


def main(script: str, steps: int) -> None:
    job, attempt, worker = (
        os.environ[name] for name in ("TRAINWARDEN_JOB", "TRAINWARDEN_ATTEMPT", "JOB_COMPLETION_INDEX")
    )
    saved = Path(os.environ["TRAINWARDEN_CHECKPOINT_DIR"], f"steps-{worker}.pkl")
    journal = Path("/evidence", f"{job}.journal-{worker}")
    failures = Path("/evidence", f"{job}.failures")  # the attempts in which it has failed
    failed_earlier = failures.exists() and failures.read_text().split() not in ([], [attempt])
    evidence = Path("/evidence", f"{job}.{attempt}.{worker}.{os.getpid()}.{time.time_ns()}")

    def append(path: Path, text: str) -> None:
        with path.open("a") as file:
            file.write(text)

    def save() -> None:
        saved.with_suffix(".pkl.tmp").write_bytes(pickle.dumps(step))
        saved.with_suffix(".pkl.tmp").replace(saved)
        append(journal, f"saved {step}\n")

    def heartbeat() -> None:
        append(evidence, f"{time.time()}\n")
        time.sleep(STEP_SECONDS)
        if is_stopped:
            save()
            sys.exit(0)

    is_stopped: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: is_stopped.append(number))
    atexit.register(Path("/evidence", f"exited-{evidence.name}").touch)
    step = pickle.loads(saved.read_bytes()) if saved.exists() else 0
    append(journal, f"resumed {step}\n")
    while step < steps:
        heartbeat()
        fails = script in ("hopeless", "fatal") or (script != "clean" and not failed_earlier)
        if fails and step >= steps // 2:
            if worker == "0":
                append(failures, f"{attempt}\n")
                if script != "hang":
                    sys.exit(FATAL_CODE if script == "fatal" else CRASH_CODE)
            while True:  # as a rank does that waits for its peer
                heartbeat()
        step += 1
        append(Path(os.environ["TRAINWARDEN_PROGRESS"]), f'{{"step": {step}}}\n')
        if step % _SAVE_STEPS == 0 or step == steps:
            save()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
