"""`trainer.py SCRIPT STEPS`: a trainer that saves, resumes, misbehaves as scripted, and leaves proof."""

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
    journal = Path("/proof", f"{job}.journal-{worker}")
    misdeeds = Path("/proof", f"{job}.misdeeds")  # the attempts in which it has misbehaved
    misbehaved_earlier = misdeeds.exists() and misdeeds.read_text().split() not in ([], [attempt])
    proof = Path("/proof", f"{job}.{attempt}.{worker}.{os.getpid()}.{time.time_ns()}")

    def append(path: Path, text: str) -> None:
        with path.open("a") as file:
            file.write(text)

    def save() -> None:
        saved.with_suffix(".pkl.tmp").write_bytes(pickle.dumps(step))
        saved.with_suffix(".pkl.tmp").replace(saved)
        append(journal, f"saved {step}\n")

    def show_life() -> None:
        append(proof, f"{time.time()}\n")
        time.sleep(STEP_SECONDS)
        if is_stopped:
            save()
            sys.exit(0)

    is_stopped: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: is_stopped.append(number))
    step = pickle.loads(saved.read_bytes()) if saved.exists() else 0
    append(journal, f"resumed {step}\n")
    while step < steps:
        show_life()
        misbehaves = script in ("hopeless", "fatal") or (script != "clean" and not misbehaved_earlier)
        if misbehaves and step >= steps // 2:
            if worker == "0":
                append(misdeeds, f"{attempt}\n")
                if script != "hang":
                    sys.exit(FATAL_CODE if script == "fatal" else CRASH_CODE)
            while True:  # as a rank does that waits for its peer
                show_life()
        step += 1
        append(Path(os.environ["TRAINWARDEN_PROGRESS"]), f'{{"step": {step}}}\n')
        if step % _SAVE_STEPS == 0 or step == steps:
            save()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
