"""When Python looks for reference cycles."""

import asyncio
import gc
import itertools

_SWEEP_SECONDS = 60
_SWEEPS_PER_FULL = 10  # the others pass over the cache


def collect_less_often() -> None:
    """A reply of Prometheus can be 100,000 short-lived lists, and searching them took a third of a round."""
    gc.set_threshold(200_000)


async def collect_by_the_clock() -> None:
    """Until cancelled. A quiet operator would take hours to reach that threshold, and grow meanwhile."""
    collect_less_often()
    gc.collect()
    gc.freeze()  # the imported modules
    for sweep in itertools.count(1):
        await asyncio.sleep(_SWEEP_SECONDS)
        gc.collect(generation=1 if sweep % _SWEEPS_PER_FULL else 2)
