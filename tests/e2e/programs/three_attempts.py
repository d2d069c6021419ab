"""Worker 0 crashes once the file `crash` is beside it. The second attempt trains on, and the third ends."""

import os
import time
from pathlib import Path

from loops import RANK, Trainer, mark

ATTEMPT = int(os.environ["TRAINWARDEN_ATTEMPT"])

trainer = Trainer()
while ATTEMPT < 3:
    if (ATTEMPT, RANK) == (1, 0) and Path(__file__).with_name("crash").exists():
        os._exit(7)
    trainer.steps()
    time.sleep(0.2)
trainer.finish()
mark("finished")
