"""When Python looks for reference cycles."""

import asyncio
import gc

_SWEEP_SECONDS = 60


def collect_less_often() -> None:
    """A reply of Prometheus can be 100,000 short-lived lists, and searching them took a third of a round."""
    gc.set_threshold(200_000)


async def collect_by_the_clock() -> None:
    """Until cancelled. A quiet operator would take hours to reach that threshold, and grow meanwhile."""
    collect_less_often()
    gc.collect()
    gc.freeze()  # the imported modules
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        gc.collect()
