"""A seeded, synthetic week of a research team's jobs and notebooks. It is no record of a real cluster.

The assumptions were fixed before any figure was measured:

- One pool of 16 nodes with 8 GPUs each. A node takes 5 minutes to come up, and is paid for meanwhile.
- Jobs arrive at random: 3 an hour on weekdays from 9 to 18, otherwise 0.5 an hour.
  They ask for 1 (40%), 2 (15%), 4 (15%) or 8 GPUs (22%), or for 4 pods of 8 (8%), which start together.
  Run times are log-normal, with a median of 1.5 hours (sigma 1.1), from 5 minutes to 24 hours.
  A job uses its GPUs throughout.
- Notebooks arrive at 1 an hour in working hours, and hold 1 GPU. Each is used in 1 to 6 bursts of 2 to
  20 minutes, with pauses of 5 to 60 minutes. Then 60% are closed within an hour. The others are
  forgotten for 12 to 72 hours.
- The scheduler packs: it takes the fullest node that fits. Nothing is moved once placed.
"""

import math
import random
from dataclasses import dataclass

MINUTE, HOUR, DAY = 60, 3600, 86400
WEEK = 7 * DAY
NODES, GPUS_PER_NODE = 16, 8
BOOT = 5 * MINUTE


@dataclass(frozen=True, slots=True)
class Work:
    name: str
    arrives: float
    gpus: int  # for each pod
    pods: int
    lasts: float  # this and the bursts count from its start
    bursts: tuple[tuple[float, float], ...]
    notebook: bool = False


def synthetic_week(seed: int) -> list[Work]:
    draw, week = random.Random(seed), []
    for minute in range(0, WEEK, MINUTE):
        working = minute // DAY < 5 and 9 * HOUR <= minute % DAY < 18 * HOUR
        if draw.random() < (3 if working else 0.5) / 60:
            [(gpus, pods)] = draw.choices([(1, 1), (2, 1), (4, 1), (8, 1), (8, 4)], [40, 15, 15, 22, 8])
            lasts = min(DAY, max(5 * MINUTE, draw.lognormvariate(math.log(1.5 * HOUR), 1.1)))
            week.append(Work(f"job-{minute}", minute, gpus, pods, lasts, ((0, lasts),)))
        if working and draw.random() < 1 / 60:
            week.append(_notebook(draw, minute))
    return week


def _notebook(draw: random.Random, arrives: int) -> Work:
    bursts, start, end = [], 0.0, 0.0
    for _ in range(draw.randint(1, 6)):
        end = start + draw.uniform(2, 20) * MINUTE
        bursts.append((start, end))
        start = end + draw.uniform(5, 60) * MINUTE
    lingers = draw.uniform(0, HOUR) if draw.random() < 0.6 else draw.uniform(12, 72) * HOUR
    return Work(f"notebook-{arrives}", arrives, 1, 1, end + lingers, tuple(bursts), notebook=True)
