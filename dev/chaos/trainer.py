"""`trainer.py SCRIPT STEPS`: a trainer that resumes, misbehaves halfway as scripted, and leaves proof."""

import os
import sys
import time
from pathlib import Path

STEP_SECONDS = 0.2
CRASH_CODE, FATAL_CODE = 7, 9


def main(script: str, steps: int) -> None:
    job, attempt, worker = (
        os.environ[name] for name in ("TRAINWARDEN_JOB", "TRAINWARDEN_ATTEMPT", "JOB_COMPLETION_INDEX")
    )
    saved = Path(os.environ["TRAINWARDEN_CHECKPOINT_DIR"], f"steps-{worker}")
    misdeeds = Path("/proof", f"{job}.misdeeds")  # the attempts in which it has misbehaved
    misbehaved_earlier = misdeeds.exists() and misdeeds.read_text().split() not in ([], [attempt])
    proof = Path("/proof", f"{job}.{attempt}.{worker}.{os.getpid()}.{time.time_ns()}")

    def append(path: Path, text: str) -> None:
        with path.open("a") as file:
            file.write(text)

    def show_life() -> None:
        append(proof, f"{time.time()}\n")
        time.sleep(STEP_SECONDS)

    step = saved.stat().st_size if saved.exists() else 0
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
        append(saved, ".")
        append(Path(os.environ["TRAINWARDEN_PROGRESS"]), f'{{"step": {step}}}\n')


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
